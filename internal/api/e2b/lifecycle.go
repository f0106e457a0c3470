package e2b

import "net/http"

func (d door) registerLifecycle(*http.ServeMux) {}
