package config

import (
	"fmt"
	"strings"

	"github.com/whorl-agent/whorl/internal/hclfile"
)

const (
	defaultLabelDomain = "whorl.node"
	defaultNFDPath     = "/etc/kubernetes/node-feature-discovery/features.d/whorl"
)

func (l *loader) decodePublisher(block hclfile.Value) {
	var fields hclfile.Fields
	var p *Publisher
	switch name := block.Key; name {
	case "nomad":
		p = l.publishers.open(block, Publisher{Name: name})
		fields = hclfile.Fields{
			"address":         address(&p.Address, "http", "https", "unix"),
			"token_file":      path(&p.TokenFile),
			"tls_ca_file":     path(&p.TLSCAFile),
			"tls_cert_file":   path(&p.TLSCertFile),
			"tls_key_file":    path(&p.TLSKeyFile),
			"tls_server_name": identifier(&p.TLSServerName),
		}
	case "kubernetes":
		p = l.publishers.open(block, Publisher{Name: name, LabelDomain: defaultLabelDomain})
		fields = hclfile.Fields{
			"kubeconfig":   path(&p.Kubeconfig),
			"node_name":    identifier(&p.NodeName),
			"label_domain": hclfile.Parsed(&p.LabelDomain, parseLabelDomain),
		}
	case "nfd":
		p = l.publishers.open(block, Publisher{Name: name, LabelDomain: defaultLabelDomain, Path: defaultNFDPath})
		fields = hclfile.Fields{
			"path":         unlessZero(&p.Path, path),
			"label_domain": hclfile.Parsed(&p.LabelDomain, parseLabelDomain),
		}
	case "file":
		p = l.publishers.open(block, Publisher{Name: name, Format: "json", Include: []string{"*"}})
		fields = hclfile.Fields{
			"path":   path(&p.Path),
			"format": hclfile.OneOf(&p.Format, "json", "env"),
		}
	default:
		block.Errorf("unknown publisher %q; %s", name, hclfile.Suggest(name, []string{"file", "kubernetes", "nfd", "nomad"}))
		return
	}
	fields["include"] = hclfile.List(&p.Include, parseGlob)
	fields["exclude"] = hclfile.List(&p.Exclude, parseGlob)
	earlier := p.Path
	block.Decode(fields)
	// A later file may move the path, but two in one file are meant as two outputs.
	if first := l.publishers[p.Name].at; earlier != "" && earlier != defaultNFDPath && earlier != p.Path && block.SameFile(first) {
		block.Errorf("a second publish %q would replace the first, since each target is published once; keep one of them", p.Name)
	}
}

func (l *loader) finishPublishers() {
	for _, name := range l.publishers.labels() {
		p, at := l.publishers[name].value, l.publishers[name].at
		if name == "file" && p.Path == "" {
			at.Errorf(`publish "file" has no path; add path = "/path/to/facts.json"`)
		}
		if p.Include == nil {
			p.Include = []string{"cni.network.*.ready", "cni.invalid_files", "gpu.*", "imex.clique"}
			for _, external := range l.config.Externals {
				p.Include = append(p.Include, external.Name+".*")
			}
		} else if len(p.Include) == 0 {
			at.Warnf("publish %q includes no facts; add a glob to include, or leave it out for the default", name)
		}
		l.config.Publishers = append(l.config.Publishers, p)
	}
}

func parseGlob(text string) (string, error) {
	if text == "" || strings.Contains(text, ",") {
		return "", fmt.Errorf(`cannot hold %q; write one glob to a string, such as ["cni.*", "gpu.*"]`, text)
	}
	return text, nil
}

// parseLabelDomain accepts what Kubernetes does as a label's prefix.
func parseLabelDomain(text string) (string, error) {
	valid := len(text) <= 253
	for part := range strings.SplitSeq(text, ".") {
		valid = valid && madeOf(part, lowerAndDigits+"-") && part == strings.Trim(part, "-")
	}
	if !valid {
		return "", fmt.Errorf("cannot be %q; write a DNS name in lower case, such as %q", text, defaultLabelDomain)
	}
	return text, nil
}
