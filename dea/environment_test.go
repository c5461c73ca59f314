package dea

import "testing"

func TestOnlyOneProgramBypassesTheShell(t *testing.T) {
	l := &launch{Instance: &Instance{}, shell: "/bin/sh", inherited: []string{"PATH=/bin", "log.level=it's"}}
	const env = `exec "$(command -pv env)" -- 'log.level=it'\''s' `
	for command, want := range map[string]string{
		"java -jar a.jar --port=$PORT": env + "java -jar a.jar --port=$PORT",
		"exec ./serve >log 2>&1\n":     env + "./serve >log 2>&1",
	} {
		if got := l.bypassShell(command); got != want {
			t.Errorf("%q became %q, want %q", command, got, want)
		}
	}
	for _, command := range []string{"", "cd web && serve", "a; b", "a\nb", "a | b", "a &", "A=$B serve", ". ./run", "exit 3", "exec >log", "# nothing"} {
		if got := l.bypassShell(command); got != command {
			t.Errorf("%q became %q", command, got)
		}
	}
}
