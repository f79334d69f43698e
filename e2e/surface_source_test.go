package e2e

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// sourceSurface reads the routes, the environment variables and the exported Go names off the source.
func sourceSurface(t *testing.T) (lines []string) {
	for _, text := range literals(t, "internal/httpapi", `^(GET|POST|PUT|DELETE) /\S+$`) {
		lines = append(lines, "route "+text)
	}
	for _, dir := range []string{"internal/cli", "internal/fingerprint/external", "internal/publish", "internal/rollout"} {
		for _, text := range literals(t, dir, `^(WHORL_[A-Z_]+|POD_UID|NODE_NAME)=?$`) {
			lines = append(lines, "variable "+strings.TrimSuffix(text, "="))
		}
	}
	for _, dir := range []string{"agent", "api", "client", "fingerprint"} {
		for _, file := range sourceFiles(t, dir) {
			if ast.FileExports(file) {
				lines = append(lines, exported(file)...)
			}
		}
	}
	return lines
}

func sourceFiles(t *testing.T, dir string) (files []*ast.File) {
	paths, _ := filepath.Glob("../" + dir + "/*.go")
	for _, path := range slices.DeleteFunc(paths, func(p string) bool { return strings.HasSuffix(p, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		testenv.Must(t, err)
		files = append(files, file)
	}
	return files
}

// literals returns a package's distinct strings that match a pattern.
func literals(t *testing.T, dir, pattern string) (texts []string) {
	wanted := regexp.MustCompile(pattern)
	for _, file := range sourceFiles(t, dir) {
		for node := range ast.Preorder(file) {
			if literal, ok := node.(*ast.BasicLit); ok {
				if text, err := strconv.Unquote(literal.Value); err == nil && wanted.MatchString(text) {
					texts = append(texts, text)
				}
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(texts)))
}

func exported(file *ast.File) (lines []string) {
	add := func(owner, name string, kind ast.Expr, tag *ast.BasicLit) {
		line := fmt.Sprint("go ", file.Name, ".", owner, name)
		if kind != nil {
			line += " " + types.ExprString(kind)
		}
		if tag != nil {
			line += " " + tag.Value
		}
		lines = append(lines, line)
	}
	members := func(owner string, list *ast.FieldList) {
		for _, field := range list.List {
			for _, name := range field.Names {
				add(owner+".", name.Name, field.Type, field.Tag)
			}
		}
	}
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if node.Body = nil; node.Recv == nil {
				add("", node.Name.Name, node.Type, nil)
			} else if owner := strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*"); ast.IsExported(owner) {
				add(owner+".", node.Name.Name, node.Type, nil)
			}
		case *ast.ValueSpec:
			for i, name := range node.Names {
				var value *ast.BasicLit
				if i < len(node.Values) {
					value, _ = node.Values[i].(*ast.BasicLit)
				}
				add("", name.Name, node.Type, value)
			}
		case *ast.TypeSpec:
			add("", node.Name.Name, nil, nil)
			switch kind := node.Type.(type) {
			case *ast.StructType:
				members(node.Name.Name, kind.Fields)
			case *ast.InterfaceType:
				members(node.Name.Name, kind.Methods)
			}
		}
	}
	return lines
}
