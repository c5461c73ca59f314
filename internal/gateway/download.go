package gateway

import (
	"io"
	"mime"
	"net/http"
	"path"

	"github.com/warden/warden/internal/job/inittool"
)

func (g *Gateway) download(w http.ResponseWriter, r *http.Request, v *visit) error {
	t, err := g.startTool(r.Context(), v.sandbox, v.user, inittool.Read, r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	defer t.close()
	entry, err := first[*inittool.Entry](t)
	if err != nil {
		return err
	}
	name := path.Base(entry.Path)
	w.Header().Set("Content-Type", "application/octet-stream")
	if kind := mime.TypeByExtension(path.Ext(name)); kind != "" {
		w.Header().Set("Content-Type", kind)
	}
	w.Header().Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": name}))
	// All customers' files come from one origin, so none may run as a page of it.
	w.Header().Set("Content-Security-Policy", "sandbox")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if r.Method == http.MethodHead {
		return nil
	}
	// There is no Content-Length, since the file may be growing or be one of /proc.
	if _, err := io.Copy(w, t); err != nil {
		panic(http.ErrAbortHandler) // This breaks the connection, so that a part cannot pass for the whole.
	}
	return nil
}
