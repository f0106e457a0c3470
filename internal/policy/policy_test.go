package policy

import (
	"cmp"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

func TestBuiltInProfiles(t *testing.T) {
	standard := resolve(t, Default(), Request{})
	if standard.Name != Standard || standard.ReadOnlyRoot || !standard.Sudo || !standard.ExecTmp || standard.OOMKillsSandbox {
		t.Errorf("the API's default is %+v", standard)
	}
	strict := resolve(t, Default(), Request{OneShot: true})
	if l := strict.Limits; strict.Name != Strict || !strict.ReadOnlyRoot || strict.Sudo || strict.ExecTmp || !strict.OOMKillsSandbox ||
		l.CPUs != 2 || l.Memory != 512*MiB || l.Processes != 256 || l.Lifetime != time.Minute {
		t.Errorf("a one-shot's default is %+v", strict)
	}
}

func TestRefusalsNameTheRule(t *testing.T) {
	const none = "version: 1"
	for _, c := range []struct {
		source  string
		request Request
		want    string
	}{
		{none, Request{Profile: "fast"}, `there is no profile "fast": the policy has hostile, standard, strict`},
		{none, Request{Tier: "docker"}, `there is no tier "docker"`},
		{none, Request{CPUs: 8.5}, `8.5 CPUs are more than the 8 that profile "standard" allows: ask for less, or raise profiles.standard.max.cpus`},
		{none, Request{Profile: Strict, Memory: GiB}, "1GiB of memory is more than the 512MiB"},
		{none, Request{Timeout: 25 * time.Hour}, "raise profiles.standard.limits.lifetime"},
		{none, Request{OneShot: true, Timeout: 2 * time.Minute}, "a timeout of 2m is more than the 1m"},
		{none, Request{Profile: Strict, Timeout: 301 * time.Second}, "a timeout of 5m1s is more than the 1m"},
		{none, Request{CPUs: -1, Operator: true}, "CPUs: -1 is outside"},
		{none, Request{CPUs: math.NaN()}, "CPUs: NaN is outside"},
		{none, Request{Memory: MiB, Operator: true}, "memory: 1MiB is outside"},
		{withProfile("sudo: false"), Request{Profile: "p", CPUs: 3}, "more than the 2"},
		{example, Request{CPUs: 9, Operator: true}, "more than the 8"},
	} {
		if _, err := parse(t, c.source).Resolve(c.request); !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v\n got %v\nwant %s", c.request, err, c.want)
		}
	}
}

func TestACallerGetsWhatItAsksForUpToTheCeiling(t *testing.T) {
	p := parse(t, everyKey)
	rapid.Check(t, func(t *rapid.T) {
		request := Request{
			CPUs:     float64(rapid.IntRange(0, 24).Draw(t, "quarters")) / 4,
			Memory:   Size(rapid.IntRange(0, 12).Draw(t, "halves")) * GiB / 2,
			Timeout:  time.Duration(rapid.IntRange(0, 9).Draw(t, "days")) * 24 * time.Hour,
			OneShot:  rapid.Bool().Draw(t, "one shot"),
			Operator: rapid.Bool().Draw(t, "operator"),
		}
		want := resolve(t, parse(t, everyKey), Request{})
		want.Limits.CPUs, want.Limits.Memory = cmp.Or(request.CPUs, 0.5), cmp.Or(request.Memory, 1536*MiB)
		got, err := p.Resolve(request)
		allowed := request.CPUs <= 4 && request.Memory <= 4*GiB && request.Timeout <= 7*24*time.Hour
		if allowed != (err == nil) || allowed && !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}

func TestACeilingPullsAnInheritedLimitDown(t *testing.T) {
	got := resolve(t, parse(t, withProfile("max: {cpus: 1, memory: 256MiB}")), Request{Profile: "p"}).Limits
	if got.CPUs != 1 || got.Memory != 256*MiB {
		t.Errorf("got %+v", got)
	}
}

func TestTheOperatorMayExceedAProfileThatTheFileLeavesAlone(t *testing.T) {
	got := resolve(t, Default(), Request{OneShot: true, Operator: true, CPUs: 16, Memory: 32 * GiB, Timeout: time.Hour})
	if l := got.Limits; l.CPUs != 16 || l.Memory != 32*GiB || l.Lifetime != time.Hour || got.Sudo {
		t.Errorf("got %+v", got)
	}
}

func TestTheSDKsDefaultTimeoutPassesAndDoesNotExtendALifetime(t *testing.T) {
	if got := resolve(t, Default(), Request{Profile: Strict, Timeout: 5 * time.Minute}).Limits.Lifetime; got != time.Minute {
		t.Errorf("the lifetime is %v", got)
	}
}

func TestASandboxResumesOnlyInAShapeThatIsStillAllowed(t *testing.T) {
	given := resolve(t, parse(t, withProfile("tier: gvisor")), Request{Profile: "p"})
	must(t, parse(t, withProfile("limits: {cpus: 1, disk: 20GiB}")).Permits(given))
	for source, want := range map[string]string{
		"version: 1":                        `no longer has the profile "p"`,
		withProfile("sudo: false"):          "sudo",
		withProfile("root: read-only"):      "a writable root",
		withProfile("exec_tmp: false"):      "programs in /tmp",
		withProfile("limits: {disk: 1GiB}"): "a disk of 10GiB",
	} {
		if err := parse(t, source).Permits(given); !fault.Is(err, fault.Forbidden) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %s", source, err, want)
		}
	}
}
