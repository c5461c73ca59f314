package ctl

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func readEnvText(t *testing.T, text string) ([]string, error) {
	path := filepath.Join(t.TempDir(), "env")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return readEnvFile(path)
}

func TestEnvFilesReadAlikeFromAnyEditor(t *testing.T) {
	const clean = "A=1 \n\n# note\n\t B==#\"x\"\nC\nD="
	want := []string{"A=1 ", `B==#"x"`, "C", "D="}
	for name, text := range map[string]string{
		"clean":        clean,
		"CRLF and BOM": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n") + "\r\n",
		"UTF-16":       "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
	} {
		if got, err := readEnvText(t, text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestBadEnvFileIsRefusedWithoutItsSecrets(t *testing.T) {
	for text, want := range map[string]string{
		"A=1\nexport B=secret":               "line 2",
		"=secret":                            "line 1",
		"A=secret\x00":                       "line 1",
		strings.Repeat("A=secret\n", 120000): "longer than",
	} {
		if _, err := readEnvText(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.30q: got %v, want %s", text, err, want)
		}
	}
}
