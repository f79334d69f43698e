package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/internal/buildinfo"
)

func (a *app) manCommand() *cli.Command {
	return &cli.Command{
		Name:        "man",
		Usage:       "print the manual page; the packages install it",
		Description: examples("whorl man | man -l -"),
		Hidden:      true,
		Action: func(_ context.Context, cmd *cli.Command) error {
			root := cmd.Root()
			a.out.line(fmt.Sprintf(manOpening, roff(buildinfo.Get().Version), roff(root.Usage), roff(root.Description)))
			for _, sub := range root.VisibleCommands() {
				manSection(a.out, root.Name, sub)
			}
			a.out.line(manClosing)
			return nil
		},
	}
}

func manSection(out *printer, parent string, cmd *cli.Command) {
	name := parent + " " + cmd.Name
	out.line(".SS", roff(strings.TrimSpace(name+" "+cmd.ArgsUsage)))
	out.line(roff(sentence(cmd.Usage)))
	for _, flag := range cmd.Flags {
		documented, ok := flag.(cli.DocGenerationFlag)
		if ok && flag.Names()[0] != "help" && slices.Contains(cmd.VisibleFlags(), flag) {
			manFlag(out, flag.Names()[0], documented)
		}
	}
	if cmd.Description != "" {
		out.line(".PP\n.nf\n" + roff(cmd.Description) + "\n.fi")
	}
	for _, sub := range cmd.VisibleCommands() {
		manSection(out, name, sub)
	}
}

func manFlag(out *printer, name string, flag cli.DocGenerationFlag) {
	heading, usage := `\fB\-`+roff(name)+`\fR`, flag.GetUsage()
	text := sentence(strings.ReplaceAll(usage, "`", ""))
	if flag.TakesValue() {
		placeholder := strings.ToUpper(flag.TypeName())
		if parts := strings.Split(usage, "`"); len(parts) > 2 {
			placeholder = parts[1]
		}
		heading += ` \fI` + roff(placeholder) + `\fR`
		if value := flag.GetValue(); value != "" && flag.IsDefaultVisible() {
			text += " The default is " + value + "."
		}
	}
	for _, variable := range flag.GetEnvVars() {
		text += " Also set by $" + variable + "."
	}
	out.line(".TP\n" + heading + "\n" + roff(text))
}

func sentence(usage string) string {
	if usage == "" {
		return ""
	}
	return strings.ToUpper(usage[:1]) + usage[1:] + "."
}

// roff keeps text from being read as requests, or typeset so that it cannot be pasted.
func roff(text string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "`", `\(ga`, "\n", "\n"+`\&`).Replace(text)
}

const manOpening = `.TH WHORL 1 "" "whorl %s" "User Commands"
.nh
.ad l
.SH NAME
whorl \- %s
.SH SYNOPSIS
\fBwhorl\fR \fICOMMAND\fR [\fIFLAG\fR]... [\fIARGUMENT\fR]...
.SH DESCRIPTION
whorl fingerprints a Linux machine, follows its changes, and publishes the facts to a local API and to schedulers.
Flags take one dash or two, before or after arguments.
Every command takes \fB\-help\fR.
.PP
.nf
%s
.fi
.SH COMMANDS`

const manClosing = `.SH SIGNALS
SIGHUP reloads the agent. SIGTERM and SIGINT stop it.
.SH FILES
.TP
.I /etc/whorl.d
The config of root's agent. Other users have \fI$XDG_CONFIG_HOME/whorl\fR.
.TP
.I /var/lib/whorl
What the agent keeps across restarts.
.TP
.I /run/whorl/whorl.sock
The agent's API.
.SH EXIT STATUS
.TP
0
Done.
.TP
1
Failed.
.TP
2
Wrong usage.
.TP
3
The agent cannot be reached.
.SH SEE ALSO
.BR systemctl (1),
and the full manual in \fIshare/doc/whorl\fR under the installation prefix.`
