package web

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// With Trusted Types required and no policy, the browser itself refuses to parse a string as HTML.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Listen refuses an address that is not on loopback. It looks up no name.
func Listen(address string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || !isLoopback(host) {
		return nil, fmt.Errorf("%q is %w", address, ErrNotLoopback)
	}
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	return net.Listen("tcp", net.JoinHostPort(host, port))
}

// ErrNotLoopback is why [Listen] refuses an address.
var ErrNotLoopback = errors.New(`not a loopback address with a port, such as 127.0.0.1:8080; from another machine, use "ssh -L"`)

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback() || strings.EqualFold(host, "localhost")
}

// guard lets through only requests that name loopback and have the token.
func guard(token string, listening net.Addr, next http.Handler) http.Handler {
	// A browser shares cookies among ports, so each page has its own name for one.
	_, port, _ := net.SplitHostPort(listening.String())
	cookieName := "whorl_ui_" + port
	isToken := func(text string) bool { return subtle.ConstantTimeCompare([]byte(text), []byte(token)) == 1 }

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentSecurityPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")

		// Any port will do, since a tunnel may have another.
		if !isLoopback((&url.URL{Host: r.Host}).Hostname()) {
			http.Error(w, "This page answers only at localhost or a loopback address.", http.StatusForbidden)
			return
		}
		if isToken(r.URL.Query().Get("token")) {
			http.SetCookie(w, &http.Cookie{Name: cookieName, Value: token, Path: "/", HttpOnly: true, SameSite: http.SameSiteStrictMode})
		} else if cookie, err := r.Cookie(cookieName); err != nil || !isToken(cookie.Value) {
			http.Error(w, `Open the URL that "whorl ui" printed, with its token.`, http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
