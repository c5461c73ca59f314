package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const protocolFile = "protocol.txt"

// A protocol has a line for each message, field and enum value, with all that
// a peer can depend on. A compatible change only adds lines.
type protocol []string

func loadProtocol(module string) (protocol, error) {
	dir := filepath.Join(module, "proto")
	sources, err := fs.Glob(os.DirFS(dir), "warden/*.proto")
	if err != nil {
		return nil, err
	}
	compiler := protocompile.Compiler{Resolver: &protocompile.SourceResolver{ImportPaths: []string{dir}}}
	compiler.Resolver = protocompile.WithStandardImports(compiler.Resolver)
	files, err := compiler.Compile(context.Background(), sources...)
	if err != nil {
		return nil, err
	}
	var p protocol
	for _, file := range files {
		p.addTypes(file.Messages(), file.Enums())
	}
	slices.Sort(p)
	return p, nil
}

func (p *protocol) addTypes(messages protoreflect.MessageDescriptors, enums protoreflect.EnumDescriptors) {
	for i := range enums.Len() {
		enum := enums.Get(i)
		for j := range enum.Values().Len() {
			value := enum.Values().Get(j)
			*p = append(*p, fmt.Sprintf("%s value %s = %d", enum.FullName(), value.Name(), value.Number()))
		}
	}
	for i := range messages.Len() {
		message := messages.Get(i)
		*p = append(*p, fmt.Sprintf("%s message", message.FullName()))
		for j := range message.Fields().Len() {
			*p = append(*p, describeField(message.Fields().Get(j)))
		}
		p.addTypes(message.Messages(), message.Enums())
	}
}

func describeField(f protoreflect.FieldDescriptor) string {
	kind := f.Kind().String()
	if f.Message() != nil {
		kind = string(f.Message().FullName())
	} else if f.Enum() != nil {
		kind = string(f.Enum().FullName())
	}
	line := fmt.Sprintf("%s %s %s %s = %d", f.Parent().FullName(), f.Cardinality(), kind, f.Name(), f.Number())
	// An enum's first value is the default of every field that declares none.
	if f.HasDefault() || f.Enum() != nil && !f.IsList() {
		line += fmt.Sprintf(" default=%q", f.Default())
	}
	if f.IsPacked() {
		line += " packed"
	}
	if oneof := f.ContainingOneof(); oneof != nil {
		line += fmt.Sprintf(" oneof=%s", oneof.Name())
	}
	return line
}

func writeProtocol(dir string, p protocol) error {
	return os.WriteFile(filepath.Join(dir, protocolFile), []byte(strings.Join(p, "\n")+"\n"), 0o644)
}

func readProtocol(dir string) (protocol, error) {
	text, err := os.ReadFile(filepath.Join(dir, protocolFile))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' }), err
}

func protocolBreaks(old, current protocol) (breaks []string) {
	for _, line := range old {
		if !slices.Contains(current, line) {
			breaks = append(breaks, "changed or removed: "+line)
		}
	}
	// An old peer would not send a new field, so its messages would be refused.
	for _, line := range current {
		message, rest, _ := strings.Cut(line, " ")
		if strings.HasPrefix(rest, "required ") && slices.Contains(old, message+" message") && !slices.Contains(old, line) {
			breaks = append(breaks, "newly required: "+line)
		}
	}
	return breaks
}
