package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/warden/warden/internal/fault"
)

const (
	maxFileSize = 1 << 20
	// maxEntries bounds the work that aliases can multiply.
	maxEntries = 10_000
)

// Load reads the file at path; "" gives the defaults. Warnings name what was
// ignored. An error has one line for each wrong value.
func Load(path string) (cfg *Config, warnings []string, err error) {
	var text []byte
	if path != "" {
		if text, err = readFile(path); err != nil {
			return nil, nil, err
		}
	}
	return parse(path, text, ephemeralPorts())
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fault.Advise(fmt.Errorf("read the configuration: %w", err), "name a YAML file with --config, or none for the defaults")
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s: larger than the 1 MiB that a configuration may be", path)
	}
	return text, nil
}

// A reader applies one file to a draft.
type reader struct {
	file     string
	draft    draft
	keys     map[string]setter
	lines    map[string]int // where each key that took effect stands
	entries  int
	warnings []string
	errs     []error
}

func parse(file string, text []byte, ephemeral Range) (*Config, []string, error) {
	r := &reader{file: file, draft: draft{Config: defaults(), owners: defaultOwners()}, lines: map[string]int{}}
	r.keys = r.draft.keys()

	documents := yaml.NewDecoder(bytes.NewReader(text))
	for seen := false; ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			err = fault.Advise(fmt.Errorf("%s: %w", file, err), "the file must be YAML, in UTF-8 or UTF-16")
			return nil, nil, cmp.Or(findMistake(file, text, false), err)
		}
		switch root := document.Content[0]; {
		case isNull(root):
		case seen:
			r.warn(root.Line, "only the first YAML document is read")
		default:
			seen = true
			r.section("", root)
		}
	}
	if err := findMistake(file, text, true); err != nil {
		return nil, nil, err
	}
	if len(r.errs) == 0 {
		r.complete(ephemeral)
	}
	if len(r.errs) > 0 {
		return nil, r.warnings, errors.Join(r.errs...)
	}
	return &r.draft.Config, r.warnings, nil
}

// section applies a mapping whose keys begin with prefix.
func (r *reader) section(prefix string, node *yaml.Node) {
	if isNull(node) {
		return
	}
	if node.Kind != yaml.MappingNode {
		r.fail(node.Line, strings.TrimSuffix(prefix, "."), wrong(node, "lines of the form \"key: value\""))
		return
	}
	for _, e := range r.flatten(node) {
		key := prefix + e.name
		set, known := r.keys[key]
		switch {
		case known && isNull(e.value) && key != graceTimeKey:
			// An empty value leaves the default.
		case known:
			r.lines[key] = e.line
			if err := set(e.value); err != nil {
				r.fail(e.line, key, err)
			}
		case r.isSection(key):
			r.section(key+".", e.value)
		default:
			r.warn(e.line, fmt.Sprintf("unknown key %q is ignored%s", key, r.suggest(key)))
		}
	}
}

type entry struct {
	name  string
	line  int
	value *yaml.Node
}

// flatten returns a mapping's entries with aliases and merges resolved. Of two
// with one name the later stands, as it does in Ruby.
func (r *reader) flatten(mapping *yaml.Node) []entry {
	var entries, merged []entry
	index := func(name string) int {
		return slices.IndexFunc(entries, func(e entry) bool { return e.name == name })
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := resolve(pair[0]), resolve(pair[1])
		if r.entries++; r.entries > maxEntries {
			if r.entries == maxEntries+1 {
				r.fail(key.Line, "", fmt.Errorf("more than %d keys, counting those that aliases repeat", maxEntries))
			}
			return nil
		}
		if key.ShortTag() == "!!merge" {
			for _, source := range items(value) {
				if source.Kind == yaml.MappingNode {
					merged = append(merged, r.flatten(source)...)
				}
			}
			continue
		}
		e := entry{strings.TrimSpace(key.Value), key.Line, value}
		if i := index(e.name); i >= 0 {
			r.warn(entries[i].line, fmt.Sprintf("%q is ignored, because line %d repeats it", e.name, e.line))
			entries = slices.Delete(entries, i, i+1)
		}
		entries = append(entries, e)
	}
	for _, e := range merged {
		if index(e.name) < 0 {
			entries = append(entries, e)
		}
	}
	return entries
}

func (r *reader) isSection(key string) bool {
	for known := range r.keys {
		if strings.HasPrefix(known, key+".") {
			return true
		}
	}
	return false
}

// suggest recognises a known key in the wrong section, case or punctuation.
func (r *reader) suggest(key string) string {
	plain := func(key string) string {
		name := key[strings.LastIndex(key, ".")+1:]
		return strings.NewReplacer("_", "", "-", "", " ", "").Replace(strings.ToLower(name))
	}
	similar := slices.DeleteFunc(slices.Sorted(maps.Keys(r.keys)), func(known string) bool { return plain(known) != plain(key) })
	if len(similar) == 0 {
		return ""
	}
	return "; did you mean " + strings.Join(similar, " or ") + "?"
}

func (r *reader) warn(line int, text string) {
	r.warnings = append(r.warnings, fmt.Sprintf("%s:%d: %s", r.file, line, text))
}

// fail records an error. Line 0 stands for a key that the file leaves out.
func (r *reader) fail(line int, key string, err error) {
	where := r.file
	if line > 0 {
		where = fmt.Sprintf("%s:%d", where, line)
	}
	if key != "" {
		where += ": " + key
	}
	r.errs = append(r.errs, fmt.Errorf("%s: %w", where, err))
}
