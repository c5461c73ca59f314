# make deb runs nfpm on this, after scripts/stage.
name: warden
version: ${VERSION}
arch: ${ARCH}
section: admin
priority: optional
maintainer: The Warden project <warden@localhost>
homepage: https://github.com/warden/warden
description: |
  Linux container server
  Warden creates limited, networked containers and runs jobs and apps in them.
  It speaks the protocol of Cloud Foundry's Warden.
depends:
  - libc6 (>= ${GLIBC})
  - iptables
  - e2fsprogs
recommends:
  - ca-certificates
  - dbus
contents:
  - {src: .cache/stage/bin/*, dst: /usr/bin/}
  - {src: .cache/stage/lib/systemd/system/*, dst: /lib/systemd/system/}
  - {src: .cache/stage/lib/sysusers.d/*, dst: /usr/lib/sysusers.d/}
  - {src: .cache/stage/share/man, dst: /usr/share/man, type: tree}
  - {src: .cache/stage/share/doc/warden, dst: /usr/share/doc/warden, type: tree}
  - {src: .cache/stage/share/bash-completion/completions/*, dst: /usr/share/bash-completion/completions/}
  - {src: .cache/stage/share/zsh/site-functions/*, dst: /usr/share/zsh/vendor-completions/}
  - {src: .cache/stage/share/fish/vendor_completions.d/*, dst: /usr/share/fish/vendor_completions.d/}
  - {src: packaging/warden.yml, dst: /etc/warden/warden.yml, type: config, file_info: {mode: 0644}}
scripts:
  postinstall: packaging/postinst
  preremove: packaging/prerm
  postremove: packaging/postrm
