import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { after, test } from 'node:test'
import { FileNotFoundError, InvalidArgumentError, NotEnoughSpaceError, Sandbox } from 'e2b'
import { eventually, output, rpc } from './common.mjs'

const sandbox = await Sandbox.create()
after(() => sandbox.kill())
const { files } = sandbox
const noTools = () => eventually(async () => (await output(sandbox, 'pgrep -cx warden-init')) === '1')

test('what is written is read back, in every form', async () => {
  assert.deepEqual(await files.write('a/b/c.txt', 'é'), { name: 'c.txt', path: '/home/user/a/b/c.txt', type: 'file', metadata: undefined })
  assert.deepEqual([await files.read('~/a/b/c.txt'), await output(sandbox, 'stat -c %U:%a a a/b/c.txt')], ['é', 'user:755\nuser:644'])
  const data = randomBytes(3 << 20)
  for (const [content, options] of [[new Blob([data]), {}], [new Blob([data]).stream(), {}], [new Blob([data]), { gzip: true }]]) {
    await files.write('big', content, options)
    assert.ok(data.equals(await files.read('big', { format: 'bytes', ...options })))
  }
  await files.write('big', '')
  assert.equal(await files.read('big'), '')
  const names = ['many/-rf', 'many/a "b" $(c)\n.txt', '/tmp/日本']
  await files.write(names.map((path) => ({ path, data: path })))
  for (const name of names) assert.equal(await files.read(name), name)
  assert.match(await files.read('/proc/meminfo'), /MemTotal/)
})

test('operations have the rights of their user', async () => {
  await files.write('/root/secret', 'x', { user: 'root' })
  for (const denied of [() => files.read('/root/secret'), () => files.write('/etc/x', 'x'.repeat(8 << 20)), () => files.list('/root'), () => files.remove('/etc/passwd'), () => files.makeDir('/x')]) {
    await assert.rejects(denied, /permission denied/)
  }
  assert.equal(await files.read('secret', { user: 'root' }), 'x')
  await assert.rejects(files.read('x', { user: 'stranger' }), InvalidArgumentError)
})

test('directories are made, listed, moved and removed', async () => {
  assert.deepEqual([await files.makeDir('d/e'), await files.makeDir('d/e')], [true, false])
  await files.write('d/e/f', 'four', { metadata: { Origin: 'a=b' } })
  await sandbox.commands.run(`ln -s e d/link; touch d/$'\\xff'`)
  const listed = async (options) => (await files.list('d', options)).map((e) => `${e.name}:${e.type}`)
  assert.deepEqual(await listed(), ['e:dir', 'link:dir', '\ufffd:file'])
  assert.deepEqual(await listed({ depth: 2 }), ['e:dir', 'f:file', 'link:dir', '\ufffd:file'])
  assert.equal((await files.getInfo('d/link')).symlinkTarget, 'e')
  const { modifiedTime, ...info } = await files.rename('d/e/f', '/dev/shm/new/g')
  assert.ok(Math.abs(modifiedTime - Date.now()) < 300_000)
  assert.deepEqual([info.path, info.size, info.mode, info.permissions, info.owner, info.group, info.metadata],
    ['/dev/shm/new/g', 4, 0o644, '-rw-r--r--', 'user', 'user', { origin: 'a=b' }])
  await files.rename('/etc/alternatives', '/etc/moved', { user: 'root' })
  await files.rename('/etc/moved', '/etc/alternatives', { user: 'root' })
  await files.remove('d')
  await files.remove('d')
  assert.deepEqual([await files.exists('d'), await files.exists('/etc/passwd/x'), await files.exists('/etc/alternatives')], [false, false, true])
})

test('mistakes have their classes', async () => {
  for (const missing of [() => files.read('no'), () => files.list('no'), () => files.rename('no', 'x'), () => files.getInfo('no'), () => files.watchDir('no', () => {})]) {
    await assert.rejects(missing, FileNotFoundError)
  }
  await sandbox.commands.run('mkfifo fifo')
  for (const invalid of [() => files.read('/tmp'), () => files.read('fifo'), () => files.read('/dev/zero'), () => files.write('/tmp', 'x'),
    () => files.list('/etc/passwd'), () => files.makeDir('/etc/passwd'), () => files.remove(''), () => files.read('a\0b')]) {
    await assert.rejects(invalid, InvalidArgumentError)
  }
  await assert.rejects(files.write('full', new Blob([Buffer.alloc(80 << 20)])), NotEnoughSpaceError)
  await files.remove('full')
  await noTools()
})

test('a watch reports changes, also in new directories', async () => {
  await files.makeDir('w')
  const events = new Set()
  const watch = await files.watchDir('w', (e) => events.add(`${e.type} ${e.name} ${e.entry?.owner ?? ''}`.trim()), { recursive: true, includeEntry: true })
  for (const [command, event] of [['mkdir -p w/x/y; touch w/x/y/f', 'create x/y/f user'], ['echo >>w/x/y/f', 'write x/y/f user'],
    ['mv w/x w/z', 'rename x'], ['chmod 600 w/z/y/f', 'chmod z/y/f user'], ['rm w/z/y/f', 'remove z/y/f']]) {
    await sandbox.commands.run(command)
    await eventually(() => assert.ok(events.has(event), `${event} is not among ${[...events]}`))
  }
  await watch.stop()
  await noTools()
})

test('a watcher can be polled', async () => {
  const call = (method, body) => rpc(sandbox, `filesystem.Filesystem/${method}`, body)
  await files.makeDir('p')
  const watcher = await call('CreateWatcher', { path: 'p' })
  assert.deepEqual(await call('GetWatcherEvents', watcher), {})
  await sandbox.commands.run('cd p; seq -f %0200.0f 2000 | xargs mkdir')
  const names = []
  await eventually(async () => names.push(...((await call('GetWatcherEvents', watcher)).events ?? []).map((e) => Number(e.name))) >= 2000)
  assert.deepEqual(names, Array.from({ length: 2000 }, (_, i) => i + 1))
  assert.deepEqual(await call('RemoveWatcher', watcher), {})
  assert.equal((await call('GetWatcherEvents', watcher)).code, 'not_found')
  assert.equal((await call('CreateWatcher', { path: 'no' })).code, 'not_found')
  await noTools()
})

test('a signed URL allows one thing', async () => {
  const form = new FormData()
  form.append('file', new Blob(['signed']), 'other.txt')
  const [up, down] = [await sandbox.uploadUrl('s.txt', { useSignatureExpiration: 600 }), await sandbox.downloadUrl('s.txt')]
  assert.equal((await fetch(up, { method: 'POST', body: form })).status, 200)
  assert.deepEqual([await (await fetch(down)).text(), await files.exists('other.txt')], ['signed', false])
  for (const [address, options] of [[up], [down, { method: 'POST', body: form }], [down.replace('s.txt', 'big')], [down + '&username=root'],
    [up.replace(/&signature_expiration=\d+/, ''), { method: 'POST', body: form }], [await sandbox.downloadUrl('s.txt', { useSignatureExpiration: -5 })],
    [down.replace('/files', '/health'), { headers: { 'E2b-Sandbox-Id': sandbox.sandboxId } }]]) {
    assert.equal((await fetch(address, options)).status, 401, address)
  }
})
