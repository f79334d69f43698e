package httpapi

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestAnArrayThatFailsHalfWayIsNotAShortOne(t *testing.T) {
	failure := errors.New("etcd is away")
	for _, test := range []struct {
		elements int
		err      error
		status   int
		body     string
		readErr  error
	}{
		{0, nil, http.StatusOK, "[]\n", nil},
		{2, nil, http.StatusOK, "[0,1]\n", nil},
		{0, failure, http.StatusBadGateway, `{"error":"etcd is away"}` + "\n", nil},
		{2, failure, http.StatusOK, "[0,1", io.ErrUnexpectedEOF},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			list := arrayWriter{w: w}
			for i := range test.elements {
				list.add([]byte(strconv.Itoa(i)))
			}
			list.finish(test.err)
		}))
		response, err := server.Client().Get(server.URL)
		testenv.Must(t, err)
		body, err := io.ReadAll(response.Body)
		if response.StatusCode != test.status || string(body) != test.body || !errors.Is(err, test.readErr) {
			t.Errorf("%+v: got %s, %q, %v", test, response.Status, body, err)
		}
		_ = response.Body.Close()
		server.Close()
	}
}
