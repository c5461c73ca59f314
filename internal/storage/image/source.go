package image

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	refname "github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/warden/warden/internal/fault"
)

const (
	maxReference = 4096
	// maxIndexDepth bounds indexes that list indexes.
	maxIndexDepth = 4
	tagAnnotation = "org.opencontainers.image.ref.name"
)

// A source is a parsed reference.
type source struct {
	reference string // as given
	key       string // the same for all spellings
	open      func(context.Context) (v1.Image, error)
	// plain marks a source with no manifest and no compressed layers. Asking
	// the library for either would have it compress the whole image.
	plain bool
}

func parseReference(ref string) (source, error) {
	const forms = "an image is docker://REF, oci:DIR[:TAG] or docker-archive:FILE[:TAG]"
	invalid := fault.New(fmt.Sprintf("%.200q does not name an image", ref), forms)
	scheme, rest, _ := strings.Cut(ref, ":")
	if len(ref) > maxReference || rest == "" {
		return source{}, invalid
	}
	if rest, ok := strings.CutPrefix(ref, "docker://"); ok {
		parsed, err := refname.ParseReference(rest)
		if err != nil {
			return source{}, invalid
		}
		return source{ref, "docker://" + parsed.Name(), func(ctx context.Context) (v1.Image, error) { return openRemote(ctx, parsed) }, false}, nil
	}
	path, tag, _ := strings.Cut(rest, ":")
	path, err := filepath.Abs(path)
	if err != nil {
		return source{}, err
	}
	key := scheme + ":" + path + ":" + tag
	switch scheme {
	case "oci":
		return source{ref, key, func(context.Context) (v1.Image, error) { return openLayout(path, tag) }, false}, nil
	case "docker-archive":
		return source{ref, key, func(context.Context) (v1.Image, error) { return openArchive(path, tag) }, true}, nil
	default:
		return source{}, invalid
	}
}

func hostPlatform() v1.Platform { return v1.Platform{OS: "linux", Architecture: runtime.GOARCH} }

func openRemote(ctx context.Context, ref refname.Reference) (v1.Image, error) {
	img, err := remote.Image(ref, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithPlatform(hostPlatform()))
	if refusal, ok := errors.AsType[*transport.Error](err); ok && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden) {
		return nil, fault.Advise(err, `check the name; for a private image, "docker login" as the server's user or set its DOCKER_CONFIG`)
	}
	return img, err
}

func openLayout(dir, tag string) (v1.Image, error) {
	list, err := layout.ImageIndexFromPath(dir)
	for range maxIndexDepth {
		if err != nil {
			return nil, err
		}
		var chosen v1.Descriptor
		if chosen, err = choose(list, tag); err != nil {
			return nil, err
		}
		if !chosen.MediaType.IsIndex() {
			img, err := list.Image(chosen.Digest)
			if err != nil {
				return nil, err
			}
			return img, verify("the manifest", img.RawManifest, chosen.Digest)
		}
		list, err = list.ImageIndex(chosen.Digest)
		tag = ""
	}
	return nil, fmt.Errorf("indexes are nested more than %d deep", maxIndexDepth)
}

// choose returns the one entry that has the tag, if one is given, and suits this host.
func choose(list v1.ImageIndex, tag string) (v1.Descriptor, error) {
	manifest, err := list.IndexManifest()
	if err != nil {
		return v1.Descriptor{}, err
	}
	var tags []string
	var matches []v1.Descriptor
	for _, d := range manifest.Manifests {
		if d.Platform != nil && !d.Platform.Satisfies(hostPlatform()) {
			continue
		}
		name := d.Annotations[tagAnnotation]
		if name != "" {
			tags = append(tags, name)
		}
		if tag == "" || tag == name {
			matches = append(matches, d)
		}
	}
	switch {
	case len(matches) > 0 && (len(tags) < 2 || !slices.ContainsFunc(matches, func(d v1.Descriptor) bool { return d.Digest != matches[0].Digest })):
		return matches[0], nil
	case len(tags) > 0:
		return v1.Descriptor{}, fault.New(fmt.Sprintf("the layout's tags are %.500q", tags), "name one as oci:DIR:TAG")
	default:
		return v1.Descriptor{}, fmt.Errorf("the layout has no such image for %s", hostPlatform())
	}
}

func openArchive(path, tag string) (v1.Image, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fault.New(fmt.Sprintf("%q is not a file", path), "a directory in the OCI layout is oci:DIR")
	}
	var wanted *refname.Tag
	if tag != "" {
		parsed, err := refname.NewTag(tag)
		if err != nil {
			return nil, err
		}
		wanted = &parsed
	}
	return tarball.Image(func() (io.ReadCloser, error) { return openMaybeGzip(path) }, wanted)
}

func openMaybeGzip(path string) (io.ReadCloser, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if unzipped, err := gzip.NewReader(bufio.NewReader(f)); err == nil {
		return readCloser{unzipped, f}, nil
	}
	if _, err := f.Seek(0, io.SeekStart); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

type readCloser struct {
	io.Reader
	io.Closer
}
