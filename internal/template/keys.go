package template

// DebianKeys returns those that sign DebianSuite, in the form that apt reads.
func DebianKeys() ([]byte, error) {
	return recipeFiles.ReadFile("recipes/base/keys/debian-" + DebianSuite + ".asc")
}
