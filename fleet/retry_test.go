package fleet

import (
	"errors"
	"fmt"
	"testing"

	"github.com/warden/warden/client"
)

func TestHowManyHostsAreAsked(t *testing.T) {
	const hosts = 10
	refusal := func(code, subject string) error {
		return &client.Error{Message: code + " " + subject, Code: code, Subject: subject}
	}
	for err, want := range map[error]int{
		refusal("exhausted", "depot"):                       hosts,
		refusal("exhausted", ""):                            hosts,
		refusal("unavailable", ""):                          hosts,
		refusal("denied", "depot"):                          hosts,
		refusal("unsupported", "feature"):                   hosts,
		refusal("already_exists", "port"):                   hosts,
		refusal("not_found", "file"):                        hosts,
		unreachable("a", errDown):                           hosts,
		&client.Error{Message: "Could not acquire network"}: hosts,
		&client.Error{Message: "no space left on device"}:   maxHostsTried,
		refusal("not_found", "image"):                       maxHostsTried,
		refusal("unavailable", "image"):                     maxHostsTried,
		refusal("invalid", ""):                              1,
		refusal("exhausted", "container"):                   1,
	} {
		var failures createFailures
		asked := 1
		for failures.add(fmt.Sprint(asked), err) && asked < hosts {
			asked++
		}
		if asked != want || !errors.Is(failures.err, err) {
			t.Errorf("%v: asked %d hosts and reported %v, want %d", err, asked, failures.err, want)
		}
	}

	var failures createFailures
	missing := refusal("not_found", "file")
	for n, err := range []error{refusal("exhausted", "depot"), missing, unreachable("c", errDown)} {
		failures.add(fmt.Sprint(n), err)
	}
	if failures.err.Error() != missing.Error() {
		t.Errorf("reported %v, which hides %v", failures.err, missing)
	}
}
