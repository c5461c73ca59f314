package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warden/warden/internal/access/owner"
)

// A layer's directory holds these two.
const (
	layerFiles = "fs"
	factsFile  = "layer.json"
)

// unpackRules begins every chain of layer ids. Change it when layers come to be
// unpacked differently: a pull then unpacks them anew instead of reusing them.
const unpackRules = "2"

type layerFacts struct {
	Size uint64 `json:"size"`
	// Owner is who committed it, if that was a client of the restricted socket.
	Owner owner.Owner `json:"owner,omitzero"`
}

// A layer is one of a pull's layers, on its way into the store.
type layer struct {
	blob
	diffID v1.Hash
	// id names it in the store. What a layer's links, implied parents and
	// whiteouts mean depends on the layers beneath it, so id covers those too.
	id     string
	parent *layer
	// stored is closed once the layer is in the store and facts is set.
	stored chan struct{}
	facts  layerFacts
}

// chain returns an image's layers, lowest first.
func chain(blobs []blob, diffIDs []v1.Hash) (layers []*layer) {
	var parent *layer
	id := unpackRules
	for i, diffID := range diffIDs {
		sum := sha256.Sum256([]byte(id + " " + diffID.String()))
		id = hex.EncodeToString(sum[:])
		parent = &layer{blob: blobs[i], diffID: diffID, id: id, parent: parent, stored: make(chan struct{})}
		layers = append(layers, parent)
	}
	return layers
}

// ensureLayer unpacks a layer unless the store has it. If another pull is at
// work on it, it waits for that, and takes over should that fail.
func (p *pull) ensureLayer(ctx context.Context, l *layer) error {
	done, err := p.claim(ctx, l.id)
	if err != nil {
		return err
	}
	defer done()
	m := &meter{report: p.report, progress: Progress{Layer: cmp.Or(l.digest, l.diffID).String(), Total: uint64(max(l.size, 0))}}
	text, err := os.ReadFile(filepath.Join(p.layerDir(l.id), factsFile))
	cached := !errors.Is(err, fs.ErrNotExist)
	if !cached {
		err = p.fetchLayer(ctx, l, m)
	} else if err == nil {
		err = json.Unmarshal(text, &l.facts)
	}
	if err == nil {
		// The layers above count on all those beneath being there.
		err = l.awaitParent(ctx)
	}
	if err != nil {
		return err
	}
	close(l.stored)
	m.finish(cached)
	return nil
}

func (l *layer) awaitParent(ctx context.Context) error {
	if l.parent == nil {
		return nil
	}
	select {
	case <-l.parent.stored:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// claim waits until no other pull is at work on the layer.
func (s *Store) claim(ctx context.Context, id string) (done func(), err error) {
	ours := make(chan struct{})
	for {
		s.mu.Lock()
		theirs, busy := s.unpacking[id]
		if !busy {
			s.unpacking[id] = ours
		}
		s.mu.Unlock()
		if !busy {
			return func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.unpacking, id)
				close(ours)
			}, nil
		}
		select {
		case <-theirs:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// fetchLayer unpacks a layer under tmp/, and renames it into place once it is verified.
func (p *pull) fetchLayer(ctx context.Context, l *layer, m *meter) error {
	scratch, err := os.MkdirTemp(p.tmpDir(), "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	source, err := l.open(ctx, m)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := l.awaitParent(ctx); err != nil {
		return err
	}

	dir := filepath.Join(scratch, "layer")
	files := filepath.Join(dir, layerFiles)
	if err := cmp.Or(os.Mkdir(dir, 0o700), os.Mkdir(files, 0o755), os.Chmod(files, 0o755)); err != nil {
		return err
	}
	var lowers []string
	for below := l.parent; below != nil; below = below.parent {
		lowers = append(lowers, p.layerFiles(below.id))
	}
	root, err := openStacked(lowers, files, scratch)
	if err != nil {
		return err
	}
	if err := cmp.Or(blameImage(l.unpack(ctx, source, root)), root.Close()); err != nil {
		return err
	}
	text, err := json.Marshal(l.facts)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, factsFile), text, 0o600); err != nil {
		return err
	}
	return os.Rename(dir, p.layerDir(l.id))
}

// unpack applies the layer to the tree at root, and checks both its digests.
func (l *layer) unpack(ctx context.Context, source io.Reader, root *os.File) error {
	packed, plain := sha256.New(), sha256.New()
	stream, _, err := decompress(io.TeeReader(contextReader{ctx, source}, packed))
	if err != nil {
		return err
	}
	defer stream.Close()
	if l.facts.Size, err = extract(ctx, io.TeeReader(stream, plain), root); err != nil {
		return err
	}
	if got := digestOf(plain); got != l.diffID {
		return fmt.Errorf("its content has the digest %s, want %s", got, l.diffID)
	}
	if got := digestOf(packed); got != cmp.Or(l.digest, got) {
		return fmt.Errorf("it has the digest %s, want %s", got, l.digest)
	}
	return nil
}

func digestOf(h hash.Hash) v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(h.Sum(nil))}
}
