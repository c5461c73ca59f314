package gateway

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/warden/warden/internal/fault"
)

const keyA, keyB = "e2b_aaaaaaaaaaaaaaaaaaaa", "e2b_bbbbbbbbbbbbbbbbbbbb"

var someQuota = Quota{Sandboxes: 2, Snapshots: 3, Rate: 1000, Concurrency: 5}

func TestParseKeys(t *testing.T) {
	want := []Account{{"alice", keyA, someQuota}, {"b-2", keyB, Quota{Sandboxes: 0, Snapshots: 3, Rate: 9, Concurrency: 5}}}
	clean := "alice " + keyA + "\nb-2 " + keyB + " rate=9 sandboxes=0\n"
	typed := "\ufeff# Customers\r\n\r\n  alice\t" + keyA + " # since May\r\nb-2  " + keyB + " rate=9 sandboxes=0"
	for _, text := range []string{clean, typed} {
		if got, err := ParseKeys(text, someQuota); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestParseKeysNamesTheLineAndNoKey(t *testing.T) {
	for _, line := range []string{
		keyB, keyB + " bob", "bob short", "Bob " + keyB, "a/b " + keyB, "bob " + keyA, "bob " + keyB + " " + keyB,
		"bob " + keyB + " rate=-1", "bob " + keyB + " memory=1", "alice " + keyB + " rate=1",
	} {
		_, err := ParseKeys("alice "+keyA+"\n\n"+line, someQuota)
		if !errors.Is(err, fault.Invalid) || !strings.HasPrefix(err.Error(), "line 3: ") || strings.Contains(err.Error(), "e2b_") {
			t.Errorf("%q: %v", line, err)
		}
	}
}

func FuzzParseKeys(f *testing.F) {
	f.Add("alice " + keyA + " rate=1 # x\n\nbob " + keyB)
	f.Fuzz(func(t *testing.T, text string) {
		accounts, err := ParseKeys(text, someQuota)
		withCRLF, crlfErr := ParseKeys(strings.ReplaceAll(text, "\n", "\r\n"), someQuota)
		if (err == nil) != (crlfErr == nil) || !reflect.DeepEqual(accounts, withCRLF) {
			t.Errorf("line ends matter: %v, %v; %v, %v", accounts, err, withCRLF, crlfErr)
		}
		keys := map[string]bool{}
		for _, account := range accounts {
			if keys[account.Key] || len(account.Key) < 20 || strings.ContainsAny(account.Name, "/:@") {
				t.Errorf("took %v", account)
			}
			keys[account.Key] = true
		}
	})
}
