package client

import (
	"strings"

	"github.com/warden/warden/internal/fault"
)

// unknownType is how a server refuses a type of request that it does not know.
// A server that knows the type and lacks its feature adds the subject.
var unknownType = fault.Unsupported.Of("")

// uncodedRefusals are the refusals of servers that lack the feature error-codes,
// whose texts no longer change. Each is known by how it begins and ends, because
// a handle or a path in the middle can say anything.
var uncodedRefusals = []struct {
	prefix, suffix string
	class          fault.Class
}{
	{"unknown handle", "", fault.NotFound.Of(fault.Container)},
	{"no such job", "", fault.NotFound.Of(fault.Job)},
	{"image ", " not found", fault.NotFound.Of(fault.Image)},
	{"rootfs ", " not found", fault.NotFound.Of(fault.File)},
	{"Source path for bind mount does not exist", "", fault.NotFound.Of(fault.File)},
	{"container with handle: ", "", fault.AlreadyExists.Of(fault.Container)},
	{"Please specify network", "", fault.Invalid.Of(fault.Network)},
	{"Port range maximum", "", fault.Invalid.Of(fault.Port)},
	{"Container state must be ", "", fault.WrongState.Of(fault.Container)},
	{"no port available", "", fault.Exhausted.Of(fault.Port)},
	{"Could not acquire network", "", fault.Exhausted.Of(fault.Network)},
	{"too many connections", "", fault.Exhausted.Of("")},
	{"unsupported feature", "", fault.Unsupported.Of(fault.Feature)},
	{"unknown message type", "", unknownType},
	{"read-only", "", fault.Denied.Of(fault.Depot)},
}

// classOfText classifies a refusal that came without a code. It is the only
// place in Warden that may look at the text of an error.
func classOfText(text string) fault.Class {
	for _, known := range uncodedRefusals {
		if strings.HasPrefix(text, known.prefix) && strings.HasSuffix(text, known.suffix) {
			return known.class
		}
	}
	return fault.Internal.Of("")
}
