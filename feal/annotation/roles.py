from feal.annotation.labels import assign_roles, draw_audit

assign, audit = assign_roles, draw_audit
