package ctl

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A locator returns a message within a request, making it if need be. A nested
// message is made only when one of its flags is given.
type locator func() protoreflect.Message

// bindFields defines a flag for each field of a message, as the original does:
// --handle, --rlimits.nofile, --bind_mounts[0].mode. A list has as many elements
// as args names, because flags must be defined before they are parsed.
func bindFields(flags *pflag.FlagSet, args []string, prefix string, fields []protoreflect.FieldDescriptor, parent locator) {
	for _, field := range fields {
		name := prefix + string(field.Name())
		switch {
		case field.Message() == nil:
			// A list of scalars takes its flag repeatedly, or with indexes.
			bindScalar(flags, name, &fieldFlag{field, parent, -1})
			for i := range elementsNamed(args, name) {
				bindScalar(flags, fmt.Sprintf("%s[%d]", name, i), &fieldFlag{field, parent, i}).Hidden = true
			}
		case field.IsList():
			for i := range max(1, elementsNamed(args, name)) {
				bindFields(flags, args, fmt.Sprintf("%s[%d].", name, i), fieldsOf(field.Message()), func() protoreflect.Message {
					return grown(parent(), field, i).Get(i).Message()
				})
			}
		default:
			bindFields(flags, args, flagPrefix(name), fieldsOf(field.Message()), func() protoreflect.Message {
				return parent().Mutable(field).Message()
			})
		}
	}
}

// flagPrefix begins the flags of a nested message. Those of a Launch's create are
// spelt as for a Create.
func flagPrefix(name string) string { return strings.TrimPrefix(name+".", "create.") }

func bindScalar(flags *pflag.FlagSet, name string, value *fieldFlag) *pflag.Flag {
	flag := flags.VarPF(value, name, flagLetters[value.field.FullName()], fieldHelp(value.field))
	if value.field.Kind() == protoreflect.BoolKind {
		flag.NoOptDefVal = "true"
	}
	return flag
}

// elementsNamed counts the indexes of a list that args holds, from 0 to the first gap.
func elementsNamed(args []string, list string) int {
	for n := 0; ; n++ {
		prefix := fmt.Sprintf("%s[%d]", list, n)
		if !slices.ContainsFunc(args, func(arg string) bool {
			name, isFlag := strings.CutPrefix(arg, "--")
			return isFlag && strings.HasPrefix(string(underscores(nil, name)), prefix)
		}) {
			return n
		}
	}
}

// underscores lets --grace-time stand for --grace_time.
func underscores(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	if name != "tls-dir" {
		name = strings.ReplaceAll(name, "-", "_")
	}
	return pflag.NormalizedName(name)
}

// grown returns a list field of m, after lengthening it so that index is valid.
func grown(m protoreflect.Message, field protoreflect.FieldDescriptor, index int) protoreflect.List {
	list := m.Mutable(field).List()
	for list.Len() <= index {
		list.Append(list.NewElement())
	}
	return list
}

// A fieldFlag stores its value in a scalar field of a request.
type fieldFlag struct {
	field  protoreflect.FieldDescriptor
	parent locator
	index  int // in a list; -1 appends
}

func (f *fieldFlag) String() string { return "" }

func (f *fieldFlag) Type() string {
	switch f.field.Kind() {
	case protoreflect.BoolKind:
		return "bool"
	case protoreflect.StringKind:
		return "TEXT"
	case protoreflect.EnumKind:
		return strings.Join(enumNames(f.field.Enum()), "|")
	default:
		placeholder, _ := numberSyntax(f.field)
		return placeholder
	}
}

func (f *fieldFlag) Set(text string) error {
	if f.field.Name() == "grace_time" && text == "never" {
		never := f.field.ContainingMessage().Fields().ByName("never_reap")
		f.parent().Set(never, protoreflect.ValueOfBool(true))
		return nil
	}
	value, err := parseField(f.field, text)
	switch {
	case err != nil:
		return err
	case !f.field.IsList():
		f.parent().Set(f.field, value)
	case f.index < 0:
		f.parent().Mutable(f.field).List().Append(value)
	default:
		grown(f.parent(), f.field, f.index).Set(f.index, value)
	}
	return nil
}

func parseField(field protoreflect.FieldDescriptor, text string) (protoreflect.Value, error) {
	switch field.Kind() {
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(text), nil
	case protoreflect.BoolKind:
		b, err := strconv.ParseBool(text)
		return protoreflect.ValueOfBool(b), wanting(err, "true or false")
	case protoreflect.EnumKind:
		return parseEnum(field.Enum(), text)
	case protoreflect.Int32Kind:
		n, err := strconv.ParseInt(text, 10, 32)
		return protoreflect.ValueOfInt32(int32(n)), wanting(err, "a whole number")
	case protoreflect.DoubleKind:
		x, err := strconv.ParseFloat(text, 64)
		return protoreflect.ValueOfFloat64(x), wanting(err, "a number such as 1.5")
	}
	_, parse := numberSyntax(field)
	n, err := parse(text)
	if field.Kind() == protoreflect.Uint64Kind {
		return protoreflect.ValueOfUint64(n), err
	}
	if field.Kind() == protoreflect.Int64Kind && n <= math.MaxInt64 {
		return protoreflect.ValueOfInt64(int64(n)), err
	}
	if n > math.MaxUint32 {
		err = fmt.Errorf("want at most %d", uint32(math.MaxUint32))
	}
	return protoreflect.ValueOfUint32(uint32(n)), err
}

// wanting replaces an error of strconv, which only repeats the input, with one
// that says what was expected.
func wanting(err error, what string) error {
	if err != nil {
		return errors.New("want " + what)
	}
	return nil
}

func parseEnum(enum protoreflect.EnumDescriptor, text string) (protoreflect.Value, error) {
	value := enum.Values().ByName(protoreflect.Name(strings.ToUpper(text)))
	if value == nil {
		return protoreflect.Value{}, errors.New("want one of " + strings.Join(enumNames(enum), ", "))
	}
	return protoreflect.ValueOfEnum(value.Number()), nil
}

func enumNames(enum protoreflect.EnumDescriptor) []string {
	names := make([]string, enum.Values().Len())
	for i := range names {
		names[i] = string(enum.Values().Get(i).Name())
	}
	return names
}

// numberSyntax says how an unsigned field is written, going by its name.
func numberSyntax(field protoreflect.FieldDescriptor) (placeholder string, parse func(string) (uint64, error)) {
	switch name := string(field.Name()); {
	case field.ContainingMessage().Name() == "ResourceLimits":
		if slices.Contains([]string{"as", "core", "data", "fsize", "memlock", "msgqueue", "rss", "stack"}, name) {
			return "SIZE", orUnlimited(parseSize)
		}
		return "N", orUnlimited(parseCount)
	case strings.Contains(name, "byte"), strings.HasSuffix(name, "rate"), strings.HasSuffix(name, "burst"):
		return "SIZE", parseSize
	case name == "grace_time", name == "timeout":
		return "TIME", inUnits(time.Second)
	case field.FullName() == "warden.Expiry.time_ms":
		return "TIME", parseExpiry
	case strings.HasSuffix(name, "signal"):
		return "SIGNAL", parseSignal
	default:
		return "N", parseCount
	}
}
