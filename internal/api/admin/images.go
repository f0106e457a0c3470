package admin

import "net/http"

func (d door) registerImages(*http.ServeMux) {}
