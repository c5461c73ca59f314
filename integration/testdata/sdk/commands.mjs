import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { InvalidArgumentError, NotFoundError, Sandbox, TimeoutError } from 'e2b'
import { eventually, output, rpc, url } from './common.mjs'

const sandbox = await Sandbox.create({ envs: { A: 'sandbox', B: 'sandbox' } })
after(() => sandbox.kill())
const { commands } = sandbox
const background = (command, options) => commands.run(command, { background: true, ...options })

test('a command has its user, home, environment and sudo', async () => {
  assert.equal(await output(sandbox, 'echo $(id -un) $(id -u) $PWD $HOME $A $B', { envs: { B: 'own' } }), 'user 1000 /home/user /home/user sandbox own')
  assert.equal(await output(sandbox, 'echo $(id -un) $PWD', { user: 'root', cwd: '/tmp' }), 'root /tmp')
  assert.equal(await output(sandbox, 'pwd', { cwd: '~' }), '/home/user')
  assert.equal(await output(sandbox, `sudo id -u; sudo -u nobody id -un; sudo -E sh -c 'echo $A'; sudo sh -c 'echo "[$A]"'`), '0\nnobody\nsandbox\n[]')
  await assert.rejects(commands.run('sudo -n id', { user: 'nobody' }), { name: 'CommandExitError' })
  await assert.rejects(commands.run('true', { user: 'stranger' }), InvalidArgumentError)
  await assert.rejects(commands.run('true', { cwd: '/missing' }), /missing/)
})

test('statuses and both streams arrive whole', async () => {
  await assert.rejects(commands.run('echo out; echo é >&2; exit 3'), { exitCode: 3, stdout: 'out\n', stderr: 'é\n', error: 'exit status 3' })
  const { stdout } = await commands.run('seq 1500000')
  assert.ok(stdout.length === 10888896 && stdout.endsWith('\n1500000\n'))
  assert.equal(await output(sandbox, `echo ${'x'.repeat(100_000)} | wc -c`), '100001')
  const all = await Promise.all(Array.from({ length: 30 }, (_, i) => output(sandbox, `echo ${i}`)))
  assert.deepEqual(all.map(Number), [...all.keys()])
})

test('running out of memory ends the command and not the sandbox', async () => {
  await assert.rejects(commands.run('exec tail /dev/zero'), /out of memory/)
  assert.equal(await output(sandbox, 'echo alive'), 'alive')
})

test('a timeout kills the command', async () => {
  await assert.rejects(commands.run('sleep 987; true', { timeoutMs: 500 }), TimeoutError)
  await eventually(async () => (await output(sandbox, 'pgrep -cx sleep || true')) === '0')
})

test('a background command is listed, fed, joined and killed by its real pid', async () => {
  let seen = ''
  const cat = await background('echo $$; cat; true', { stdin: true, cwd: '/tmp', envs: { C: 'c' }, onStdout: (text) => (seen += text) })
  await eventually(() => seen === `${cat.pid}\n`)
  assert.deepEqual(await commands.list(), [{ pid: cat.pid, cmd: '/bin/bash', args: ['-l', '-c', 'echo $$; cat; true'], envs: { C: 'c' }, cwd: '/tmp' }])
  await cat.disconnect()
  const joined = await commands.connect(cat.pid)
  await commands.sendStdin(cat.pid, 'later\n')
  await commands.closeStdin(cat.pid)
  assert.equal((await joined.wait()).stdout, 'later\n')

  const sleeper = await background('sleep 1000; true')
  await assert.rejects(commands.sendStdin(sleeper.pid, 'x'), /input/)
  assert.equal(await sleeper.kill(), true)
  await assert.rejects(sleeper.wait(), { exitCode: -1, error: 'signal: killed' })
  assert.deepEqual([await sleeper.kill(), await commands.kill(1), await commands.list()], [false, false, []])
  await assert.rejects(commands.connect(sleeper.pid), NotFoundError)
})

test('a command that nobody reads does not block', async () => {
  const noisy = await background('read; head -c 40M /dev/zero; touch finished', { stdin: true })
  await noisy.disconnect()
  await commands.sendStdin(noisy.pid, '\n')
  await eventually(() => sandbox.files.exists('finished'))
})

test('a terminal echoes, resizes and interrupts', async () => {
  let screen = ''
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData: (data) => (screen += Buffer.from(data)) })
  const type = (text) => sandbox.pty.sendInput(terminal.pid, Buffer.from(text))
  await type('stty size\n')
  await eventually(() => screen.includes('24 80'))
  await sandbox.pty.resize(terminal.pid, { cols: 132, rows: 50 })
  await type(`sh -c 'stty size; exec sleep 1000'\n`)
  await eventually(async () => screen.includes('50 132') && (await output(sandbox, 'pgrep -cx sleep || true')) === '1')
  await type('\x03')
  await eventually(async () => (await output(sandbox, 'pgrep -cx sleep || true')) === '0')
  await type('exit 7\n')
  await assert.rejects(terminal.wait(), { exitCode: 7 })
})

test('input can be a stream', async () => {
  const head = await background('head -n 2', { stdin: true })
  const frames = [{ start: { process: { pid: head.pid } } }, { data: { input: { stdin: btoa('a\n') } } }, { keepalive: {} }, { data: { input: { stdin: btoa('b\n') } } }]
    .map((message) => Buffer.from(JSON.stringify(message)))
    .flatMap((json) => [Buffer.from([0, 0, 0, 0, json.length]), json])
  await fetch(`${url}/process.Process/StreamInput`, {
    method: 'POST',
    body: Buffer.concat(frames),
    headers: { 'Content-Type': 'application/connect+json', 'E2b-Sandbox-Id': sandbox.sandboxId, 'X-Access-Token': sandbox.envdAccessToken },
  })
  assert.equal((await head.wait()).stdout, 'a\nb\n')
  assert.equal((await rpc(sandbox, 'process.Process/SendInput', { input: { stdin: 'A'.repeat(5 << 20) } })).code, 'resource_exhausted')
})
