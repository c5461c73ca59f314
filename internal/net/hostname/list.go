package hostname

import (
	"slices"

	"github.com/warden/warden/internal/access/owner"
	"github.com/warden/warden/internal/fault"
)

// maxListed is how many groups a container can have, and how many aliases.
const maxListed = 16

// ParseGroups returns a container's groups, each once. They keep their owner's
// suffix, and from here on are compared byte for byte.
func ParseGroups(texts []string) ([]string, error) { return parseList("group", texts, owner.Cut) }

// ParseAliases returns a container's aliases, each once.
func ParseAliases(texts []string) ([]string, error) {
	return parseList("alias", texts, func(text string) (string, owner.Owner) { return text, owner.None })
}

func parseList(noun string, texts []string, cut func(string) (string, owner.Owner)) (names []string, err error) {
	for _, text := range texts {
		short, whose := cut(text)
		name, err := Parse(short)
		if err != nil {
			return nil, fault.Invalid.Of(fault.Network).Errorf("%s %.64q %w", noun, short, err)
		}
		if name = whose.Qualify(name); slices.Contains(names, name) {
			continue
		}
		if names = append(names, name); len(names) > maxListed {
			return nil, fault.Invalid.Of(fault.Network).Errorf("%s %q is one too many: a container can have %d", noun, short, maxListed)
		}
	}
	return names, nil
}
