package admin

import "net/http"

func (d door) registerVolumes(*http.ServeMux) {}
