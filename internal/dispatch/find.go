package dispatch

import (
	"fmt"
	"reflect"
	"strings"
	"unicode"

	"github.com/warden/warden/proto"
)

type stage string

const (
	before stage = "Before"
	around stage = "Around"
	do     stage = "Do"
	after  stage = "After"
)

// New finds the hooks of H. Every exported method of H must be one, so that a
// misspelt name is an error here instead of a hook that never runs.
func New[H any]() (*Table[H], error) {
	hooks := reflect.TypeFor[H]()
	t := &Table[H]{routes: map[proto.Message_Type]*route[H]{}}
	for method := range hooks.Methods() {
		s, request, ok := parseName(method.Name)
		if !ok {
			return nil, fmt.Errorf("hook %s.%s: want Before, Around, Do or After and the name of a request", hooks, method.Name)
		}
		want, err := signature(hooks, s, request)
		if err != nil {
			return nil, fmt.Errorf("hook %s.%s: %w", hooks, method.Name, err)
		}
		if method.Type != want {
			return nil, fmt.Errorf("hook %s.%s is a %s, want a %s", hooks, method.Name, method.Type, want)
		}
		if t.routes[request] == nil {
			t.routes[request] = &route[H]{methods: map[stage]reflect.Value{}}
		}
		t.routes[request].methods[s] = method.Func
	}
	for request, r := range t.routes {
		if _, ok := r.methods[do]; !ok {
			return nil, fmt.Errorf("%s has hooks for %s but no Do%[2]s", hooks, request)
		}
	}
	return t, nil
}

func parseName(method string) (stage, proto.Message_Type, bool) {
	for _, s := range []stage{before, around, do, after} {
		if name, ok := strings.CutPrefix(method, string(s)); ok {
			number, known := proto.Message_Type_value[name]
			return s, proto.Message_Type(number), known
		}
	}
	return "", 0, false
}

func signature(hooks reflect.Type, s stage, request proto.Message_Type) (reflect.Type, error) {
	req, err := proto.NewRequest(request)
	if err != nil {
		return nil, err
	}
	res, err := proto.NewResponse(request)
	if err != nil {
		return nil, err
	}
	in := []reflect.Type{hooks, reflect.TypeOf(req), reflect.TypeOf(res)}
	if s == around {
		in = append(in, reflect.TypeFor[func() error]())
	}
	return reflect.FuncOf(in, []reflect.Type{reflect.TypeFor[error]()}, false), nil
}

// Name returns a request's name in snake case, such as "net_in".
func Name(request proto.Message_Type) string {
	var name strings.Builder
	for i, r := range request.String() {
		if i > 0 && unicode.IsUpper(r) {
			name.WriteByte('_')
		}
		name.WriteRune(unicode.ToLower(r))
	}
	return name.String()
}
