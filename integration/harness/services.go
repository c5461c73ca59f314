package harness

// Services returns a Debian tree that has PostgreSQL, Redis, nginx, gosu, sudo,
// git and npm. The guest lacks it. Runs share it, so leave it unchanged.
func Services(t TB) string {
	t.Helper()
	return fixture(t, "services")
}

// ServiceImage returns the reference of the image "postgres", "redis" or "nginx",
// which is configured like the official one. The guest lacks them.
func ServiceImage(t TB, name string) string {
	t.Helper()
	return "oci:" + fixture(t, "images") + ":" + name
}
