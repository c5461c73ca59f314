# Configuration of wardend. Every key is optional and is shown with its default,
# or with an example where it has none. /usr/share/doc/warden/docs/configuration.md
# is the reference.
#
# Check:  wardend --check --config /etc/warden/warden.yml
# Apply:  systemctl restart warden    (containers keep running)

server:
  # Whoever can write to the socket is root on this host.
  #unix_domain_path: /tmp/warden.sock
  #unix_domain_permissions: 0755

  # Example. A socket for all other users, who get the quotas under "owners".
  #restricted_socket: /run/warden-restricted.sock

  # Where containers keep their files. All users must be able to enter it.
  #container_depot_path: /var/lib/warden

  # Example. The default rootfs is this host's /usr under a generated /etc.
  #container_rootfs_path: /srv/rootfs

  # Seconds that a container outlives the last connection to it; ~ is for ever.
  #container_grace_time: 300

  # Containers made ahead of need, so that creating one is quick.
  #warm_containers: 4
  # The most that are added to those for a while after a burst.
  #extra_warm_containers: 128

  # Processes and threads in a container; 0 is no limit.
  #container_pids_limit: 4096

  # Bytes that a job may print before it is killed.
  #job_output_limit: 10485760

  # Resource limits of jobs, by their names in prlimit(1); -1 is no limit.
  #container_rlimits:
  #  nofile: 1024
  #  core: 0

  #quota:
  #  disk_quota_enabled: true
  #  # The largest disk limit, where the depot has no project quotas.
  #  image_size: 128G

network:
  # Each container takes a /30. Nothing else may use this range.
  #pool_network: 10.254.0.0/20
  #mtu: 1500

  # Example. Containers reach nothing until this or a NetOut request allows it.
  #allow_networks:
  #  - 0.0.0.0/0
  #allow_host_access: false

  # Example. The default is this host's servers.
  #dns_servers:
  #  - 192.0.2.53

port:
  # Example. By default, mapped ports run from past the ephemeral range to 65000.
  #pool_start_port: 61000
  #pool_size: 4000

user:
  # Each container takes one of these uids. No user of the host may have one.
  #pool_start_uid: 10000
  #pool_size: 1024

owners:
  # Example. The images that the clients of the restricted socket may use.
  #images:
  #  - docker://debian

  # What each of them may have; see owners.md.
  #quota:
  #  containers: 16
  #  memory: 8G
  #  disk: 64G

health_check_server:
  # GET / on 127.0.0.1 answers 200; port 0 turns that off.
  #port: 2345

logging:
  # One of off, fatal, error, warn, info and debug. The log goes to the journal.
  #level: info

# Example. With this section the host joins a fleet; see fleet.md.
#fleet:
#  etcd: [https://198.51.100.10:2379]
#  name: a
#  listen: 198.51.100.1:7777
#  tls_dir: /etc/warden/tls
#  replace_after: 60
