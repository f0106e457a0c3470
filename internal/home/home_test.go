package home

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestADataDirectoryHasOneServerAtATime(t *testing.T) {
	d := Dirs{Data: filepath.Join(t.TempDir(), "data")}
	first, err := d.Lock()
	must(t, err)
	must(t, d.Announce(Address{URL: "first"}))
	if _, err := d.Lock(); err == nil || !strings.Contains(err.Error(), "another server is running on "+d.Data) {
		t.Errorf("a second lock gave %v", err)
	}
	if url := d.ServerURL(0); url != "first" {
		t.Errorf("after a refused lock, the server is at %q", url)
	}

	must(t, first.Close()) // as a crash would, leaving the address
	if url := d.ServerURL(0); url != "" {
		t.Errorf("a dead server is at %q", url)
	}
	second, err := d.Lock()
	must(t, err)
	defer second.Close()
	synctest.Test(t, func(t *testing.T) {
		time.AfterFunc(time.Second, func() { _ = d.Announce(Address{URL: "second"}) })
		if url := d.ServerURL(0); url != "second" {
			t.Errorf("a server that was starting is at %q", url)
		}
	})
}

func TestAKeyIsPrivate(t *testing.T) {
	d := Dirs{Data: t.TempDir()}
	must(t, d.WriteKey("agent", "secret"))
	if got, err := d.ReadKey("agent"); err != nil || got != "secret" {
		t.Errorf("got %q, %v", got, err)
	}
	if info, err := os.Stat(d.KeyFile("agent")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
}

func TestAFlagWinsOverTheEnvironmentAndThatOverXDG(t *testing.T) {
	working := t.TempDir()
	t.Chdir(working)
	t.Setenv("HOME", "/home/a")
	t.Setenv("CAISSON_CACHE", "/cache")
	for _, c := range []struct{ flag, own, xdg, want string }{
		{"flag", "/own", "/xdg", filepath.Join(working, "flag")},
		{"", "/own", "/xdg", "/own"},
		{"", "", "/xdg", "/xdg/caisson"},
		{"", "", "relative", "/home/a/.local/share/caisson"},
	} {
		t.Setenv("CAISSON_DATA", c.own)
		t.Setenv("XDG_DATA_HOME", c.xdg)
		if d, err := Find(c.flag); err != nil || d.Data != c.want {
			t.Errorf("%+v gave %q, %v", c, d.Data, err)
		}
	}
	t.Setenv("CAISSON_CACHE", "/a,b")
	if _, err := Find(""); err == nil || !strings.Contains(err.Error(), "set CAISSON_CACHE") {
		t.Errorf("a cache with a comma gave %v", err)
	}
}

func TestTheServicesAccountFindsItsDirectoriesWithNoFlag(t *testing.T) {
	for _, name := range []string{"CAISSON_DATA", "CAISSON_CACHE", "XDG_DATA_HOME", "XDG_CACHE_HOME"} {
		t.Setenv(name, "")
	}
	t.Setenv("HOME", "/var/lib/caisson")
	if d, err := Find(""); err != nil || d.Data != "/var/lib/caisson" || d.Cache != "/var/cache/caisson" {
		t.Errorf("got %+v, %v", d, err)
	}
}
