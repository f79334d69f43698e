package httpapi

import "net/http"

// arrayChunk is how much of an array is sent at once. A write for each element would wake the client as often.
const arrayChunk = 64 << 10

// arrayWriter sends a JSON array a few elements at a time, for a list that is too large to hold.
type arrayWriter struct {
	w       http.ResponseWriter
	count   int
	pending []byte
}

// add takes the parts of one element's JSON, and reports whether the client still reads.
func (a *arrayWriter) add(parts ...[]byte) bool {
	separator := byte(',')
	if a.count++; a.count == 1 {
		a.w.Header().Set("Content-Type", "application/json")
		separator = '['
	}
	a.pending = append(a.pending, separator)
	for _, part := range parts {
		a.pending = append(a.pending, part...)
	}
	return len(a.pending) < arrayChunk || a.write()
}

func (a *arrayWriter) write() bool {
	allowWrite(a.w)
	_, err := a.w.Write(a.pending)
	a.pending = a.pending[:0]
	return err == nil
}

// finish takes the error of the list's source. After the first element, an error leaves both
// the array and the HTTP reply unfinished, so that no client takes a part for the whole.
func (a *arrayWriter) finish(err error) {
	switch {
	case err != nil && a.count == 0:
		refuse(a.w, http.StatusBadGateway, err.Error())
	case err != nil:
		a.write()
		_ = http.NewResponseController(a.w).Flush()
		panic(http.ErrAbortHandler)
	case a.count == 0:
		send(a.w, http.StatusOK, []byte("[]\n"))
	default:
		a.pending = append(a.pending, "]\n"...)
		a.write()
	}
}
