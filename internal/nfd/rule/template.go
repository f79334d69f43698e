package rule

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"text/template"
	"text/template/parse"
)

// A lineTemplate is a labelsTemplate or varsTemplate, whose output is lines of name=value.
type lineTemplate struct {
	trees map[string]*parse.Tree
	funcs template.FuncMap // only those that it calls
	// err is why it did not compile. As in NFD, that drops the rule only when the template is due.
	err error
}

// mainTemplate is a name that no define is likely to use.
const mainTemplate = "(rule)"

// compileTemplate returns nil for no text. It pays from b for the memory that the result keeps.
func compileTemplate(b *budget, text string, funcs func() template.FuncMap) *lineTemplate {
	if text == "" {
		return nil
	}
	if len(text) > maxTemplateSize {
		return &lineTemplate{err: errors.New("it has over 64 KiB; split the rule")}
	}
	if b.spend(32*len(text)) != nil {
		return &lineTemplate{err: errors.New("its file or object has too many templates; split that")}
	}
	t := &lineTemplate{trees: map[string]*parse.Tree{}, funcs: template.FuncMap{}}
	tree := parse.New(mainTemplate)
	tree.Mode = parse.SkipFuncCheck
	if _, err := tree.Parse(text, "", "", t.trees); err != nil {
		return &lineTemplate{err: fmt.Errorf("%w; use the syntax of Go's text/template", err)}
	}
	called := map[string]bool{}
	for _, tree := range t.trees {
		if err := instrument(tree, called); err != nil {
			return &lineTemplate{err: err}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(called)) {
		if f, ok := funcs()[name]; ok {
			t.funcs[name] = f
		} else if !isBuiltin(name) {
			return &lineTemplate{err: fmt.Errorf("there is no function %s; see docs/reference/nfd-rules.md", quote(name))}
		}
	}
	return t
}

// expand adds the template's lines to values, and takes their size from room.
func (t *lineTemplate) expand(b *budget, data templateData, values map[string]string, room *int) error {
	if t == nil {
		return nil
	}
	if t.err != nil {
		return t.err
	}
	e := &execution{budget: b}
	if err := e.run(t, data); err != nil {
		return err
	}
	for line := range strings.Lines(e.output.String()) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		// The copy keeps a short label from holding on to the whole output.
		name, value, ok := strings.Cut(strings.Clone(line), "=")
		if !ok {
			return fmt.Errorf("the line %s has no =; write name=value", quote(line))
		}
		if old, replaced := values[name]; replaced {
			*room += outputOverhead + len(name) + len(old)
		}
		if *room -= outputOverhead + len(name) + len(value); *room < 0 {
			return errRuleOutput
		}
		values[name] = value
	}
	return nil
}

// An execution is one run of a template. Its methods are the calls that instrument adds.
type execution struct {
	*budget
	nesting int
	output  strings.Builder
}

func (e *execution) run(t *lineTemplate, data templateData) error {
	if err := e.spend(512 * (1 + len(t.trees) + len(t.funcs))); err != nil {
		return err
	}
	// Functions belong to a template, and these to one budget, so each run has its own template.
	funcs := template.FuncMap{enterFunc: e.enter, leaveFunc: e.leave, rangeFunc: e.beginRange, measureFunc: e.measured}
	for name, f := range t.funcs {
		funcs[name] = e.metered(name, f)
	}
	root := template.New(mainTemplate).Option("missingkey=error").Funcs(funcs)
	for name, tree := range t.trees {
		if _, err := root.AddParseTree(name, tree); err != nil {
			return err
		}
	}
	err := root.Execute(e, data)
	// The user did not write the call that met a limit, so its place would only confuse.
	for _, limit := range []error{errWork, errValueSize, errNesting} {
		if errors.Is(err, limit) {
			return limit
		}
	}
	return err
}

func (e *execution) Write(text []byte) (int, error) {
	if e.output.Len()+len(text) > maxValueSize {
		return 0, errRuleOutput
	}
	if err := e.spend(len(text)); err != nil {
		return 0, err
	}
	return e.output.Write(text)
}

func (e *execution) enter(work, nesting int) (string, error) {
	if e.nesting += nesting; e.nesting > maxNesting {
		return "", errNesting
	}
	return "", e.spend(work)
}

func (e *execution) leave(nesting int) string {
	e.nesting -= nesting
	return ""
}

// beginRange pays for sorting a map's keys, which happens even if the loop breaks at once.
func (e *execution) beginRange(over any) (any, error) {
	work := 0
	if v := reflect.ValueOf(over); v.Kind() == reflect.Map {
		for _, key := range v.MapKeys() {
			work += 8*stepWork + key.Len()
		}
	}
	return over, e.spend(work)
}

func (e *execution) measured(value any) (any, error) {
	_, err := e.measure(reflect.ValueOf(value))
	return value, err
}
