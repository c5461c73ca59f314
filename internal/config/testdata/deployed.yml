---
# The shape that a deployment tool's template leaves: nulls, an octal mode and
# the older way to give the address pool.
logging:
  level: debug2
  file: /srv/log/warden.log
  syslog: cell.warden

server:
  container_klass: Warden::Container::Linux
  unix_domain_path: /srv/run/warden.sock
  unix_domain_permissions: 0770
  container_depot_path: /srv/depot
  container_rootfs_path: /srv/stacks/default
  container_grace_time: ~
  pidfile: /srv/run/warden.pid
  container_rlimits:
    core: -1
    nofile: 8192
  quota:
    disk_quota_enabled: false

health_check_server:
  port: 2400

network:
  pool_start_address: 10.200.4.0
  pool_size: 128
  mtu: 1400
  allow_host_access: true
  allow_networks:
    -
    - 203.0.113.0/24
  deny_networks:

user:
  pool_start_uid: 30000
  pool_size: 128
