package restrict

import (
	"fmt"
	"slices"
	"strings"

	refname "github.com/google/go-containerregistry/pkg/name"

	"github.com/warden/warden/internal/fault"
)

const registryScheme, localScheme = "docker://", "local:"

// resolveImage returns the server's reference for one that an owner gave. The
// server pulls with root's credentials and from inside the host's networks, so an
// owner may have only what the operator offers.
func (c Client) resolveImage(reference string) (string, error) {
	switch {
	case c.Offered(reference):
		return reference, nil
	case strings.HasPrefix(reference, localScheme):
		return c.Owner.Qualify(reference), nil
	}
	return "", fault.Denied.Of(fault.Image).New(fmt.Sprintf("%.200q is not among the images that the restricted socket offers", reference),
		"have the operator add it to owners.images")
}

// Offered reports whether all owners may use an image or a directory as a rootfs.
func (c Client) Offered(reference string) bool {
	return reference == c.Config.Server.Rootfs ||
		slices.ContainsFunc(c.Config.Owners.Images, func(pattern string) bool { return matches(pattern, reference) })
}

// Owns reports whether one of the server's references is the owner's own image.
func (c Client) Owns(reference string) bool {
	return strings.HasPrefix(reference, localScheme) && c.Owner.Sees(reference)
}

// matches takes a registry's repository for all its tags, and one that ends in
// "/*" for all the repositories beneath it. Any other pattern stands for itself.
func matches(pattern, reference string) bool {
	pattern, inRegistry := strings.CutPrefix(pattern, registryScheme)
	if !inRegistry {
		return pattern == reference
	}
	reference, inRegistry = strings.CutPrefix(reference, registryScheme)
	wanted, err := refname.ParseReference(reference)
	if !inRegistry || err != nil || slices.Contains(strings.Split(wanted.Context().Name(), "/"), "..") {
		return false
	}
	if parent, ok := strings.CutSuffix(pattern, "/*"); ok {
		// Two more elements keep the parser from putting "library" before a short name.
		example, err := refname.NewRepository(parent + "/aa/aa")
		return err == nil && strings.HasPrefix(wanted.Context().Name(), strings.TrimSuffix(example.Name(), "aa/aa"))
	}
	if repository, err := refname.NewRepository(pattern); err == nil {
		return repository.Name() == wanted.Context().Name()
	}
	exact, err := refname.ParseReference(pattern)
	return err == nil && exact.Name() == wanted.Name()
}
