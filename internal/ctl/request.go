package ctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	protobuf "google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/warden/warden/internal/requests"
	"github.com/warden/warden/proto"
)

// A requestCommand is the command of one request. Its flags fill in request.
// Most need no more than that; [session.refine] adapts the others.
type requestCommand struct {
	*cobra.Command
	request proto.Payload
	// positional are the fields that may be given as arguments, in order.
	positional []protoreflect.FieldDescriptor
	// rest takes the arguments after those. If it is nil they are a mistake.
	rest func([]string) error
	// perform sends the finished request and prints the result.
	perform func(context.Context) error
	// send is what perform does unless it is replaced, and is repeated for several handles.
	send func(context.Context, proto.Payload) error
}

// requestCommands returns a command for each request of the protocol.
func (s *session) requestCommands(args []string) []*cobra.Command {
	var commands []*cobra.Command
	for _, spec := range requests.All() {
		cmd := s.commandFor(spec.Type, snakeCase(spec.Type.String()), args)
		cmd.Hidden = catalog[spec.Type].hidden
		cmd.GroupID = cmp.Or(groupsByFile[spec.File], groupServer)
		commands = append(commands, cmd)
	}
	return commands
}

func (s *session) commandFor(kind proto.Message_Type, name string, args []string) *cobra.Command {
	request, err := proto.NewRequest(kind)
	if err != nil {
		panic(err) // every type but Error has a request
	}
	spec, about := requests.Of(kind), catalog[kind]
	c := &requestCommand{request: request, Command: &cobra.Command{
		Use:     name,
		Short:   spec.Summary,
		Aliases: slices.Clone(about.aliases),
	}}
	if dashed := strings.ReplaceAll(name, "_", "-"); dashed != name {
		c.Aliases = append(c.Aliases, dashed)
	}
	c.Flags().SortFlags = false
	c.Flags().SetNormalizeFunc(underscores)
	if !spec.Handshake { // the client fills that one in
		c.bind(args, about.optional)
	}
	if spec.Target == requests.Container {
		c.Flags().StringVar(&s.containerID, "container_id", "", "fail unless the container has this `ID`, as info shows it")
	}
	c.send = s.sendAndPrint
	c.perform = func(ctx context.Context) error { return c.send(ctx, request) }
	if about.several {
		s.forSeveralHandles(c)
	}
	s.refine(c)
	c.describe(spec, about.examples)
	c.ValidArgsFunction = s.completeArguments(c, about.several)
	s.completeFlags(c)
	c.RunE = func(cmd *cobra.Command, arguments []string) error {
		if err := c.complete(arguments); err != nil {
			return usageError(cmd, err)
		}
		if err := s.anchorPaths(request); err != nil {
			return err
		}
		return c.perform(cmd.Context())
	}
	return c.Command
}

// describe completes the help with examples, and with the features that the
// server must have.
func (c *requestCommand) describe(spec requests.Spec, lines []string) {
	if len(lines) == 0 {
		lines = []string{c.Use}
	}
	c.Example = examples(lines...)
	for _, id := range spec.Features.IDs() {
		c.Long = fmt.Sprintf("%s\n\nThe server must have the feature %s.", cmp.Or(c.Long, c.Short+"."), spec.Features[id])
	}
}

// ownFlags are the fields that their command fills in, or gives flags of its own.
var ownFlags = map[protoreflect.FullName]bool{
	"warden.LogsRequest.follow": true, "warden.LogsRequest.tail": true, "warden.LogsRequest.since": true, "warden.LogsRequest.position": true,
}

// bind derives the flags and arguments from the request's fields.
func (c *requestCommand) bind(args []string, optional string) {
	fields := slices.DeleteFunc(fieldsOf(c.request.ProtoReflect().Descriptor()), func(field protoreflect.FieldDescriptor) bool {
		// The client fills these in.
		return field.Kind() == protoreflect.BytesKind || field.Name() == "end" || ownFlags[field.FullName()]
	})
	bindFields(c.Flags(), args, "", fields, c.request.ProtoReflect)
	for _, field := range fields {
		placeholder := strings.ToUpper(string(field.Name()))
		switch {
		case field.Message() != nil:
			continue
		case field.Cardinality() == protoreflect.Required:
			c.Use += " " + placeholder
		case string(field.Name()) == optional:
			c.Use += " [" + placeholder + "]"
		default:
			continue
		}
		c.positional = append(c.positional, field)
	}
}

// complete gives the arguments to the positional fields that no flag has set.
func (c *requestCommand) complete(arguments []string) error {
	for _, field := range c.positional {
		name := string(field.Name())
		for len(arguments) > 0 && (field.IsList() || !c.Flags().Changed(name)) {
			flag := c.Flags().Lookup(name)
			if err := flag.Value.Set(arguments[0]); err != nil {
				return fmt.Errorf("invalid %s %q: %w", name, arguments[0], err)
			}
			flag.Changed, arguments = true, arguments[1:]
		}
	}
	if missing := missingField("", c.request.ProtoReflect()); missing != "" {
		return fmt.Errorf("%s needs --%s", c.Name(), missing)
	}
	if c.rest != nil {
		return c.rest(arguments)
	}
	return noneLeft(arguments)
}

func noneLeft(arguments []string) error {
	if len(arguments) > 0 {
		return fmt.Errorf("unexpected argument %q", arguments[0])
	}
	return nil
}

// missingField returns the flag of the first required field that is not set.
func missingField(prefix string, m protoreflect.Message) (missing string) {
	for _, field := range fieldsOf(m.Descriptor()) {
		name, required := prefix+string(field.Name()), field.Cardinality() == protoreflect.Required
		switch {
		case field.Message() == nil:
			if required && !m.Has(field) {
				missing = cmp.Or(missing, name)
			}
		case field.IsList():
			for i := range m.Get(field).List().Len() {
				missing = cmp.Or(missing, missingField(fmt.Sprintf("%s[%d].", name, i), m.Get(field).List().Get(i).Message()))
			}
		case required || m.Has(field):
			missing = cmp.Or(missing, missingField(flagPrefix(name), m.Get(field).Message()))
		}
	}
	return missing
}

func (s *session) sendAndPrint(ctx context.Context, request proto.Payload) error {
	response, err := ask[proto.Payload](ctx, s, request)
	if err != nil {
		return err
	}
	return s.printResponse(response)
}

// forSeveralHandles repeats the request for each handle, going on past failures.
func (s *session) forSeveralHandles(c *requestCommand) {
	c.Use += "..."
	c.rest = func(others []string) error {
		// In "stop --handle web --kill true", true is not meant as a handle.
		if len(others) == 0 || len(others) == c.Flags().NArg() {
			return noneLeft(others)
		}
		c.perform = func(ctx context.Context) (failed error) {
			for _, handle := range c.Flags().Args() {
				request := protobuf.Clone(c.request)
				request.ProtoReflect().Set(c.positional[0], protoreflect.ValueOfString(handle))
				if err := c.send(ctx, request); errors.Is(err, context.Canceled) {
					return err
				} else if err != nil {
					failed = exitStatus(s.report(fmt.Errorf("%s: %w", handle, err)))
				}
			}
			return failed
		}
		return nil
	}
}

func examples(lines ...string) string {
	return "  wardenctl " + strings.Join(lines, "\n  wardenctl ")
}

func snakeCase(name string) string {
	var b strings.Builder
	for i, r := range name {
		if i > 0 && unicode.IsUpper(r) {
			b.WriteByte('_')
		}
		b.WriteRune(unicode.ToLower(r))
	}
	return b.String()
}
