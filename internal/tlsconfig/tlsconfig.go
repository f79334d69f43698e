// Package tlsconfig turns TLS settings into a [tls.Config], for every server and client in whorl.
package tlsconfig

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/whorl-agent/whorl/internal/files"
)

// Settings name the PEM files of one end of a connection. All are optional.
type Settings struct {
	// CAFile replaces the system's CAs. So do the files under CADir, if there is no CAFile.
	CAFile, CADir     string
	CertFile, KeyFile string
	ServerName        string
	SkipVerify        bool
}

// Load is [Read] and then [PEM.Config].
func Load(settings Settings) (*tls.Config, error) {
	pem, err := Read(settings)
	if err != nil {
		return nil, err
	}
	return pem.Config()
}

// PEM is what the files held at one moment. Compare two to learn of a rotation.
type PEM struct {
	settings      Settings
	ca, cert, key string
}

// Read reads the files within the limits of package files.
func Read(settings Settings) (PEM, error) {
	pem := PEM{settings: settings}
	var err error
	read := func(path string) string {
		if path == "" || err != nil {
			return ""
		}
		var text []byte
		text, err = files.ReadText(path)
		return string(text)
	}
	pem.ca, pem.cert, pem.key = read(settings.CAFile), read(settings.CertFile), read(settings.KeyFile)
	if err == nil && settings.CAFile == "" && settings.CADir != "" {
		err = filepath.WalkDir(settings.CADir, func(path string, entry fs.DirEntry, walkErr error) error {
			if walkErr != nil || entry.IsDir() {
				return walkErr
			}
			pem.ca += read(path) + "\n"
			return err
		})
	}
	return pem, err
}

// Config does no I/O.
func (p PEM) Config() (*tls.Config, error) {
	s := p.settings
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: s.ServerName, InsecureSkipVerify: s.SkipVerify}
	if caPath := cmp.Or(s.CAFile, s.CADir); caPath != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(p.ca)) {
			return nil, fmt.Errorf("%s holds no PEM certificate; put the CA's certificate there", caPath)
		}
	}
	if s.CertFile != "" {
		pair, err := tls.X509KeyPair([]byte(p.cert), []byte(p.key))
		if err != nil {
			return nil, fmt.Errorf("%s and %s are not a PEM certificate and its key: %w", s.CertFile, s.KeyFile, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
