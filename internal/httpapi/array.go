package httpapi

import (
	"bytes"
	"io"
	"net/http"
)

// arrayWriter sends a JSON array an element at a time, for a list that is too large to hold.
type arrayWriter[T any] struct {
	w     http.ResponseWriter
	count int
}

// add reports whether the client still reads.
func (a *arrayWriter[T]) add(element T) bool {
	separator := ","
	if a.count++; a.count == 1 {
		a.w.Header().Set("Content-Type", "application/json")
		separator = "["
	}
	allowWrite(a.w)
	_, err := a.w.Write(append([]byte(separator), bytes.TrimSpace(encode(element))...))
	return err == nil
}

// finish takes the error of the list's source. Once the status is sent, an error leaves both
// the array and the HTTP reply unfinished, so that no client takes a part for the whole.
func (a *arrayWriter[T]) finish(err error) {
	switch {
	case err != nil && a.count == 0:
		refuse(a.w, http.StatusBadGateway, err.Error())
	case err != nil:
		_ = http.NewResponseController(a.w).Flush()
		panic(http.ErrAbortHandler)
	case a.count == 0:
		send(a.w, http.StatusOK, encode([]T{}))
	default:
		_, _ = io.WriteString(a.w, "]\n")
	}
}
