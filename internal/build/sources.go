package build

import "slices"

// maxForeseen bounds the instructions that Sources works out, since each can expand to much.
const maxForeseen = 512

// Sources returns, without building, the names in FROM and COPY --from: stages, images and templates. It misses one that
// is made of an ENV, and any past a mistake, which is the build's to report.
func (request DockerfileRequest) Sources() (names []string) {
	file, err := ParseDockerfile(request.Text)
	if err != nil {
		return nil
	}
	d, err := newDockerBuild(nil, &Dockerfile{escape: file.escape, globals: file.globals[:min(len(file.globals), maxForeseen)]}, request)
	if err != nil {
		return nil
	}
	args, left := map[string]string{}, maxForeseen
	for _, stage := range file.stages {
		for _, i := range stage.instructions {
			var name string
			switch {
			case i.keyword == "FROM":
				name, err = expand(d.lexer, i.args[0], d.globalArgs)
			case i.keyword == "ARG":
				err = d.declare(i, args, nil)
			case i.keyword == "COPY" && i.flags["from"] != nil:
				name, err = expand(d.lexer, i.flag("from"), args)
			default:
				continue
			}
			if name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
			if left--; err != nil || left == 0 {
				return names
			}
		}
	}
	return names
}
