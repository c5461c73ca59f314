package names

import (
	"fmt"
	"testing"

	"github.com/miekg/dns"
)

func TestOnlyTheAddressesAtTheEndOfTheChainCount(t *testing.T) {
	for want, texts := range map[string][]string{
		"[192.0.2.1] 300":         {"a. 900 A 192.0.2.1", "other. 5 A 192.0.2.2"},
		"[192.0.2.3 192.0.2.4] 9": {"c. 60 A 192.0.2.3", "B. 9 CNAME c.", "A. 20 CNAME b.", "c. 60 A 192.0.2.4", "b. 1 A 192.0.2.5"},
		"[] 7":                    {"a. 7 CNAME b.", "b. 7 CNAME a."},
	} {
		var records []dns.RR
		for _, text := range texts {
			record, err := dns.NewRR(text)
			if err != nil {
				t.Fatal(err)
			}
			records = append(records, record)
		}
		if got := fmt.Sprint(addressesOf("a.", records)); got != want {
			t.Errorf("%q gives %s, want %s", texts, got, want)
		}
	}
}
