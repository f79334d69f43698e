package e2e

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// goPackage is a package of the product, parsed without its tests.
type goPackage struct {
	public bool
	files  []*ast.File
}

// productPackages returns all of the module's packages but the tools beside whorl, which
// are the other main packages. A file counts whatever its build tags.
func productPackages(t *testing.T) (packages []goPackage) {
	list := exec.Command("go", "list", "-find", "-json=Name,ImportPath,Dir,GoFiles,CgoFiles,IgnoredGoFiles", "../...")
	for decoder := json.NewDecoder(strings.NewReader(startProcess(t, list).exits(0).stdout.String())); decoder.More(); {
		var listed struct {
			Name, ImportPath, Dir             string
			GoFiles, CgoFiles, IgnoredGoFiles []string
		}
		testenv.Must(t, decoder.Decode(&listed))
		if listed.Name == "main" && listed.ImportPath != modulePath {
			continue
		}
		pkg := goPackage{public: listed.Name != "main" && !isInternal(listed.ImportPath)}
		for _, name := range slices.Concat(listed.GoFiles, listed.CgoFiles, listed.IgnoredGoFiles) {
			if !strings.HasSuffix(name, "_test.go") {
				file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(listed.Dir, name), nil, 0)
				testenv.Must(t, err)
				pkg.files = append(pkg.files, file)
			}
		}
		packages = append(packages, pkg)
	}
	return packages
}

const modulePath = "github.com/whorl-agent/whorl"

func isInternal(importPath string) bool {
	return slices.Contains(strings.Split(importPath, "/"), "internal")
}

// sourceSurface reads the routes, the environment variables and the exported Go names off the source.
func sourceSurface(t *testing.T) (lines []string) {
	packages := productPackages(t)
	for _, text := range literals(packages, `^((?:GET|POST|PUT|DELETE) /\S+)$`) {
		if !strings.HasPrefix(text, "GET /data/") && !strings.HasPrefix(text, "GET /page/") { // only the page of "whorl ui" asks for these
			lines = append(lines, "route "+text)
		}
	}
	for _, text := range literals(packages, `^(WHORL_[A-Z_]+|POD_UID|NODE_NAME)=?$`) {
		if !strings.HasPrefix(text, "WHORL_TEST_") {
			lines = append(lines, "variable "+text)
		}
	}
	for _, pkg := range packages {
		for _, file := range pkg.files {
			if pkg.public && ast.FileExports(file) {
				lines = append(lines, exported(file)...)
			}
		}
	}
	return lines
}

// literals returns each distinct text that a pattern's group matches in a string or a struct tag.
func literals(packages []goPackage, pattern string) (texts []string) {
	wanted := regexp.MustCompile(pattern)
	for _, pkg := range packages {
		for _, file := range pkg.files {
			for node := range ast.Preorder(file) {
				if literal, ok := node.(*ast.BasicLit); ok {
					text, _ := strconv.Unquote(literal.Value)
					if match := wanted.FindStringSubmatch(text); match != nil {
						texts = append(texts, match[1])
					}
				}
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(texts)))
}

// namesInternal reports whether a type is, or is made of, one from an internal package.
func namesInternal(file *ast.File, kind ast.Expr) bool {
	for _, spec := range file.Imports {
		importPath, _ := strconv.Unquote(spec.Path.Value)
		name := path.Base(importPath)
		if spec.Name != nil {
			name = spec.Name.Name
		}
		for node := range ast.Preorder(kind) {
			if selector, ok := node.(*ast.SelectorExpr); ok && types.ExprString(selector.X) == name && isInternal(importPath) {
				return true
			}
		}
	}
	return false
}

// exported leaves out a field of an internal type, which serves whorl's own wiring.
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
				kind.Fields.List = slices.DeleteFunc(kind.Fields.List, func(f *ast.Field) bool { return namesInternal(file, f.Type) })
				members(node.Name.Name, kind.Fields)
			case *ast.InterfaceType:
				members(node.Name.Name, kind.Methods)
			}
		}
	}
	return lines
}
