package e2b

import "net/http"

func (d door) registerVolumes(*http.ServeMux) {}
