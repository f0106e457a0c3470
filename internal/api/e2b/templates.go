package e2b

import "net/http"

func (d door) registerTemplates(*http.ServeMux) {}
