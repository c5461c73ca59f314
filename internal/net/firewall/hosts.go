package firewall

import "github.com/warden/warden/internal/fault"

// parseHost checks the name of a rule and returns its canonical form.
func parseHost(text string) (string, error) {
	return "", fault.Unsupported.Of(fault.Feature).Errorf("host %.64q: this server cannot open destinations by name", text)
}

// hostLines is [Rule.lines] for a rule with a Host.
func (r Rule) hostLines(string) []string { return nil }

// opensByName reports whether one of p's names allows f.
func (a audit) opensByName(Policy, flow) bool { return false }
