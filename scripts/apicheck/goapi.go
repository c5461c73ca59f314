package main

import (
	"bytes"
	"fmt"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

// exportSuffix ends the name of a file that holds one package's export data.
const exportSuffix = ".export"

// loadAPI returns the packages of the module at dir that other modules may use.
// integration/ supports this module's own tests, so it is not among them.
func loadAPI(dir string) (*apidiff.Module, error) {
	all, err := packages.Load(&packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedModule}, "./...")
	if err != nil {
		return nil, err
	}
	module := &apidiff.Module{}
	var public []string
	for _, p := range all {
		module.Path = p.Module.Path
		elements := strings.Split(strings.TrimPrefix(p.PkgPath, module.Path+"/"), "/")
		if p.Name != "main" && elements[0] != "integration" && !slices.Contains(elements, "internal") {
			public = append(public, p.PkgPath)
		}
	}
	loaded, err := packages.Load(&packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedTypes}, public...)
	if err != nil {
		return nil, err
	}
	for _, p := range loaded {
		if len(p.Errors) > 0 {
			return nil, fmt.Errorf("load %s: %w", p.PkgPath, p.Errors[0])
		}
		module.Packages = append(module.Packages, p.Types)
	}
	return module, nil
}

func writeAPI(dir string, module *apidiff.Module) error {
	for _, p := range module.Packages {
		var data bytes.Buffer
		// Without a file set, the record holds no positions and so no paths.
		if err := gcexportdata.Write(&data, nil, p); err != nil {
			return err
		}
		file := filepath.Join(dir, strings.TrimPrefix(p.Path(), module.Path)+exportSuffix)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(file, data.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func readAPI(dir, modulePath string) (*apidiff.Module, error) {
	module := &apidiff.Module{Path: modulePath}
	return module, fs.WalkDir(os.DirFS(dir), ".", func(file string, _ fs.DirEntry, err error) error {
		name, isExport := strings.CutSuffix(file, exportSuffix)
		if err != nil || !isExport {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, file))
		if err != nil {
			return err
		}
		p, err := gcexportdata.Read(bytes.NewReader(data), token.NewFileSet(), map[string]*types.Package{}, modulePath+"/"+name)
		module.Packages = append(module.Packages, p)
		return err
	})
}

var typeChange = regexp.MustCompile(`: changed from (.+) to (.+)$`)

// apiBreaks returns apidiff's incompatible changes, except those in which two
// types differ only in the names of internal types. Another module cannot write
// such a name, so it cannot depend on it.
func apiBreaks(old, current *apidiff.Module) (breaks []string) {
	internalType := regexp.MustCompile(regexp.QuoteMeta(current.Path) + `(/[\w-]+)*/internal(/[\w-]+)*\.\w+`)
	unnamed := func(t string) string { return internalType.ReplaceAllString(t, "internal") }
	for _, change := range apidiff.ModuleChanges(old, current).Changes {
		m := typeChange.FindStringSubmatch(change.Message)
		renamed := m != nil && m[1] != m[2] && unnamed(m[1]) == unnamed(m[2])
		if !change.Compatible && !renamed {
			breaks = append(breaks, change.Message)
		}
	}
	slices.Sort(breaks)
	return breaks
}
