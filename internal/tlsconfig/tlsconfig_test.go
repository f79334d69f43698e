package tlsconfig

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestLoad(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	testenv.Must(t, err)
	cert := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	t.Chdir(testenv.Tree(t, map[string]string{
		"cert": cert, "key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
		"cas/README": "junk", "cas/more/windows.crt": "\ufeff" + strings.ReplaceAll(cert, "\n", "\r\n"),
	}))
	for settings, want := range map[Settings]string{
		{CAFile: "cert", CertFile: "cert", KeyFile: "key"}: "<nil>",
		{CADir: "cas"}:     "<nil>",
		{SkipVerify: true}: "<nil>",
		{}:                 "unknown authority",
		{CAFile: "cert", ServerName: "other.test"}: "not other.test",
		{CAFile: "key", CADir: "cas"}:              "key holds no PEM certificate",
		{CAFile: "absent"}:                         "absent: no such file",
		{CADir: "absent"}:                          "absent: no such file",
		{CertFile: "key", KeyFile: "cert"}:         "key and cert are not a PEM certificate and its key",
	} {
		config, err := Load(settings)
		if err == nil {
			var conn *tls.Conn
			if conn, err = tls.Dial("tcp", server.Listener.Addr().String(), config); err == nil {
				_ = conn.Close()
			}
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%+v: got %v, want %s", settings, err, want)
		}
	}
}
