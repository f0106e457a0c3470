package policy

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

func text(s string) (string, error) { return s, nil }

func boolean(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", s)
}

// either reads one of two words as false and true.
func either(no, yes string) func(string) (bool, error) {
	return func(s string) (bool, error) {
		if s != no && s != yes {
			return false, fmt.Errorf("%q is neither %s nor %s", s, no, yes)
		}
		return s == yes, nil
	}
}

func parseCount(text string) (int, error) {
	count, err := strconv.Atoi(strings.ReplaceAll(text, "_", ""))
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number", text)
	}
	return count, nil
}

// urlWith reads a URL. Its errors do not repeat it, since it may hold a password.
func urlWith(schemes ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		if parsed, err := url.Parse(text); err != nil || parsed.Host == "" || !slices.Contains(schemes, parsed.Scheme) {
			return "", fmt.Errorf("expected a URL that starts with %s://", strings.Join(schemes, ":// or "))
		}
		return text, nil
	}
}

func filePath(path string) (string, error) {
	if path == "" || path[0] == '~' || strings.Contains(path, "://") {
		return "", errors.New("expected a path: absolute, or from the policy file's folder")
	}
	return filepath.Clean(path), nil
}

func absolutePath(text string) (string, error) {
	if !filepath.IsAbs(text) {
		return "", fmt.Errorf("%.100q is not an absolute path", text)
	}
	return filepath.Clean(text), nil
}
