package cli

import (
	"encoding/json"
	"strings"
)

// jsonArray prints what [printJSON] would for a slice, an element at a time. Until finish,
// the output is not valid JSON, so a list that failed half way cannot pass for a short one.
type jsonArray[T any] struct {
	out *printer
	// last is held back until it is known whether a comma follows it.
	last string
}

func (a *jsonArray[T]) add(element T) {
	if a.last == "" {
		a.out.line("[")
	} else {
		a.out.line(a.last + ",")
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("  ", "  ")
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(element) // it was decoded from JSON
	a.last = "  " + strings.TrimSpace(text.String())
}

func (a *jsonArray[T]) finish() {
	if a.last == "" {
		a.out.line("[]")
	} else {
		a.out.line(a.last + "\n]")
	}
}
