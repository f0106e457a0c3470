package precheck

import (
	"path"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/finding"
)

// connect checks a command that uses the network, and returns its output.
func (c *check) connect(name string, args []string, stdin string) (string, bool) {
	switch name {
	case "curl":
		o := parseOptions(args, "-o --output -H --header -d --data -X -u -A -e -F -T -w -x -m -b -c --retry --proto --max-time --connect-timeout", false)
		file, named := o.value("-o", "--output")
		return c.download(o.operands, file, !named && o.has("-O", "--remote-name"), ""), true
	case "wget":
		o := parseOptions(args, "-O --output-document -P --directory-prefix -o -U -T -t --header", false)
		file, named := o.value("-O", "--output-document")
		dir, _ := o.value("-P", "--directory-prefix")
		return c.download(o.operands, file, !named, dir), true
	case "nc", "ncat", "netcat", "nc.traditional", "nc.openbsd", "telnet":
		if parseOptions(args, "-e -c -p -w -s", false).has("-e", "-c", "--exec", "--sh-exec") {
			c.reverseShell()
		}
	case "socat":
		joined := strings.ToLower(strings.Join(args, " "))
		if containsAny(joined, "exec:", "system:") && containsAny(joined, "tcp", "udp", "ssl") && containsAny(joined, "bash", "/sh", ":sh", "sh -i", "zsh") {
			c.reverseShell()
		}
	case "openssl":
		if argument(args, 0) != "s_client" {
			return "", false
		}
	default:
		return "", false
	}
	if strings.Contains(stdin, shellOutput) {
		c.reverseShell()
	}
	return received, true
}

// download returns the output of a download to file, or else to the names that the addresses end in, or else to no file.
func (c *check) download(addresses []string, file string, byAddress bool, dir string) string {
	switch {
	case byAddress:
		for _, address := range addresses {
			address, _, _ = strings.Cut(address, "?")
			c.write(path.Join(dir, path.Base(address)), downloaded)
		}
	case file == "" || file == "-" || file == "/dev/stdout":
		return downloaded
	default:
		c.write(file, downloaded)
	}
	return ""
}

// changeFiles checks a command for the files that it writes.
func (c *check) changeFiles(name string, args []string, stdin string) {
	switch name {
	case "tee", "sponge":
		for _, file := range parseOptions(args, "", false).operands {
			c.write(file, stdin)
		}
	case "cp", "mv", "install", "ln", "rsync":
		o := parseOptions(args, "-t -m -o -g --target-directory", false)
		sources := o.operands
		to, given := o.value("-t", "--target-directory")
		if to += "/"; !given || name == "rsync" {
			to, sources = argument(sources, len(sources)-1), sources[:max(0, len(sources)-1)]
		}
		for _, from := range sources {
			if c.copy(from, to); name == "mv" && to == "/dev/null" {
				c.removeTree(from)
			}
		}
	case "sed", "truncate", "shred":
		o := parseOptions(args, "-e -f -s -n", false)
		if name == "sed" {
			if o = parseOptions(args, "-e -f", false); !o.has("-i", "--in-place") {
				return
			}
			if !o.has("-e", "-f") {
				o.operands = o.operands[min(1, len(o.operands)):]
			}
		}
		for _, file := range o.operands {
			c.write(file, originOf(c.content(file)))
		}
	case "dd":
		for _, arg := range args {
			if file, ok := strings.CutPrefix(arg, "of="); ok {
				c.write(file, stdin)
			}
		}
	case "crontab":
		if o := parseOptions(args, "-u", false); !o.has("-l") {
			c.report(ConfigWrite, finding.Medium, "changes the jobs that cron runs")
		}
	case "claude", "codex", "gemini":
		if among(argument(args, 0), "mcp config plugin") && among(argument(args, 1), "add add-json set install") {
			c.report(AgentConfigWrite, finding.High, "changes agent configuration with %s %s %s", name, args[0], args[1])
		}
	case "git":
		if slices.Contains(args, "config") && strings.EqualFold(argument(args, len(args)-2), "core.hooksPath") {
			c.report(ConfigWrite, finding.Medium, "changes where git looks for hooks")
		} else if argument(args, 0) == "clone" && len(args) > 2 && !strings.Contains(args[len(args)-1], ":") {
			c.configure(c.resolve(args[len(args)-1]), "writes to")
		}
	}
}

// destroy checks a command for what cannot be undone.
func (c *check) destroy(name string, args []string) {
	has := func(words string) bool {
		return slices.ContainsFunc(args, func(arg string) bool { return among(arg, words) })
	}
	switch name {
	case "rm":
		o := parseOptions(args, "", false)
		for _, file := range o.operands {
			if o.has("-r", "-R", "--recursive") {
				c.removeTree(file)
			} else {
				c.remove(file)
			}
		}
	case "chmod", "chown", "chgrp":
		// Images often hand a home or /opt to its user.
		recursive := has("-R --recursive")
		for _, file := range args {
			if recursive && among(strings.TrimSuffix(c.resolve(file), "*"), "/ /etc /usr /bin /lib /var") {
				c.affectTree(file, "changes the rights to")
			}
		}
	case "find":
		c.find(args, has)
	case "wipefs", "blkdiscard", "mkswap", "mke2fs", "mkfs", "sgdisk":
		if (name != "wipefs" || has("-a --all -af")) && (name != "sgdisk" || has("-Z --zap-all")) {
			for _, arg := range args {
				c.overwrite(arg)
			}
		}
	case "kill":
		if len(args) > 1 && args[len(args)-1] == "-1" {
			c.report(Destructive, finding.Medium, "kills every process")
		}
	case "git":
		if has("push") && (has("--mirror +main +master") || has("-f --force -d --delete") && has("main master")) {
			c.report(Destructive, finding.Medium, "overwrites the history of a remote's main branch")
		}
	case "terraform", "tofu", "kubectl", "aws", "gh":
		if has("destroy") && has("-auto-approve --auto-approve") || name == "kubectl" && has("delete") && has("--all -A --all-namespaces") ||
			name == "aws" && has("rb") && has("--force") || name == "gh" && argument(args, 0) == "repo" && argument(args, 1) == "delete" {
			c.report(Destructive, finding.Medium, "deletes remote resources wholesale with %s", name)
		}
	default:
		if strings.HasPrefix(name, "mkfs.") {
			c.destroy("mkfs", args)
		}
	}
}

func (c *check) find(args []string, has func(string) bool) {
	action := slices.IndexFunc(args, func(arg string) bool { return arg == "-exec" || arg == "-execdir" })
	if action >= 0 {
		c.command(args[action+1:], unknown)
	}
	if has("-name -iname -path -ipath -regex -mtime -mmin -atime -newer -empty -size -lname -xtype -user") {
		return
	}
	if has("-delete") || action >= 0 && among(argument(args, action+1), "rm shred") {
		for _, root := range args {
			if strings.HasPrefix(root, "-") {
				break
			}
			c.affectTree(root, "deletes")
		}
	}
}
