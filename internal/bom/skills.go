package bom

func (b *Bill) AddSkills(string) error { return nil }
