import assert from 'node:assert/strict'
import { test } from 'node:test'
import { AuthenticationError, Sandbox, SandboxNotFoundError, TimeoutError, Volume } from 'e2b'
import { control, create, eventually, ids, output } from './common.mjs'

const left = async (sandbox) => (await sandbox.getInfo()).endAt - Date.now()
const paused = (sandbox) => eventually(async () => (await sandbox.getInfo()).state === 'paused')

test('a sandbox is made, described, connected to and killed', async () => {
  const sandbox = await Sandbox.create({ metadata: { job: '7' }, envs: { GREETING: 'a "b" $c' } })
  const info = await sandbox.getInfo()
  assert.deepEqual([info.templateId, info.state, info.memoryMB, info.metadata], ['base', 'running', 128, { job: '7' }])
  assert.equal(Math.round((info.endAt - info.startedAt) / 10_000), 30)
  const again = await Sandbox.connect(sandbox.sandboxId)
  assert.equal(await output(again, 'echo "$GREETING $E2B_SANDBOX_ID"'), `a "b" $c ${sandbox.sandboxId}`)

  const command = await sandbox.commands.run('trap "" TERM; sleep 1000', { background: true })
  assert.deepEqual([await sandbox.isRunning(), await sandbox.kill(), await sandbox.isRunning(), await sandbox.kill()], [true, true, false, false])
  await assert.rejects(command.wait(), TimeoutError)
  await assert.rejects(sandbox.getInfo(), SandboxNotFoundError)
  await assert.rejects(sandbox.commands.run('true'), SandboxNotFoundError)
  await assert.rejects(Sandbox.connect(sandbox.sandboxId), SandboxNotFoundError)
})

test('lists filter and page', async (t) => {
  const odd = 'a&b=c d%2F+é'
  const all = [await create(t, { metadata: { [odd]: odd } }), await create(t), await create(t)]
  const [a, b, c] = all.map((s) => s.sandboxId)
  await all[1].pause()
  assert.deepEqual(await ids(), [c, b, a])
  assert.deepEqual(await ids({ order: 'asc', query: { state: ['running'] } }), [a, c])
  assert.deepEqual(await ids({ query: { metadata: { [odd]: odd } } }), [a])
  assert.deepEqual(await ids({ query: { template: 'other' } }), [])
  const pages = Sandbox.list({ limit: 2 })
  assert.equal((await pages.nextItems()).length, 2)
  await all[2].kill()
  assert.deepEqual([(await pages.nextItems())[0].sandboxId, pages.hasNext], [a, false])
})

test('a timeout is set, is only extended by connect, and ends a busy sandbox', async (t) => {
  const sandbox = await create(t, { timeoutMs: 3_600_000 })
  await sandbox.connect({ timeoutMs: 1000 })
  assert.ok((await left(sandbox)) > 3_000_000)
  await sandbox.connect({ timeoutMs: 7_200_000 })
  assert.ok((await left(sandbox)) > 7_000_000)
  await assert.rejects(sandbox.setTimeout(25 * 3_600_000), /from 0 to 86400 s/)
  const command = await sandbox.commands.run('sleep 1000', { background: true, timeoutMs: 0 })
  await sandbox.setTimeout(1000)
  await assert.rejects(command.wait(), TimeoutError)
  assert.deepEqual(await ids(), [])
})

test('a pause keeps processes, or only files', async (t) => {
  const sandbox = await create(t)
  await sandbox.files.write('kept', 'yes')
  const { pid } = await sandbox.commands.run('sleep 1000', { background: true })
  assert.deepEqual([await sandbox.pause(), await sandbox.pause(), await sandbox.isRunning()], [true, false, false])
  await assert.rejects(sandbox.files.read('kept'), /paused/)
  await sandbox.connect()
  assert.deepEqual((await sandbox.commands.list()).map((p) => p.pid), [pid])
  await sandbox.pause({ keepMemory: false })
  await paused(sandbox)
  await sandbox.connect()
  assert.deepEqual([await sandbox.commands.list(), await output(sandbox, 'sudo cat kept')], [[], 'yes'])
})

test('a timeout can pause, and a request can resume', async (t) => {
  const sandbox = await create(t, { lifecycle: { onTimeout: 'pause', autoResume: true } })
  await sandbox.setTimeout(0)
  await paused(sandbox)
  assert.equal(await output(sandbox, 'echo awake'), 'awake')
  assert.ok((await left(sandbox)) > 200_000)
})

test('metrics show what is used', async (t) => {
  const sandbox = await create(t)
  await sandbox.commands.run('head -c 20M /dev/urandom >big; sync big')
  await eventually(async () => {
    const last = (await sandbox.getMetrics()).at(-1)
    assert.deepEqual([last.memTotal, last.diskTotal], [128 << 20, 64 << 20])
    assert.ok(last.diskUsed >= 20 << 20 && last.memUsed > 0 && last.cpuUsedPct >= 0 && last.cpuUsedPct <= 100, JSON.stringify(last))
  })
  assert.deepEqual(await sandbox.getMetrics({ end: new Date(1000) }), [])
})

test('what cannot be done is refused by name, and leaves nothing', async () => {
  await assert.rejects(Sandbox.create({ apiKey: 'e2b_' + '0'.repeat(40) }), AuthenticationError)
  await assert.rejects(Sandbox.create('missing'), /404.*the templates are base/)
  await assert.rejects(Sandbox.create('/'), /404/)
  await assert.rejects(Sandbox.create({ volumeMounts: { '/data': 'v' } }), /501.*volumes/)
  await assert.rejects(Sandbox.create({ mcp: {} }), /501.*MCP/)
  await assert.rejects(Sandbox.create({ network: { egressProxy: { address: 'proxy.test:1080' } } }), /501.*proxies/)
  await assert.rejects(Sandbox.create({ metadata: { big: 'x'.repeat(20_000) } }), /400.*metadata.*16384/)
  await assert.rejects(Sandbox.create({ metadata: { huge: 'x'.repeat(300_000) } }), /413/)
  await assert.rejects(Sandbox.create({ envs: { 'A=B': '' } }), /400.*A=B/)
  await assert.rejects(Volume.list(), /501.*volumes/)
  assert.match((await (await control('POST', '/v2/sandboxes', '{"gpu":true}')).json()).message, /gpu/)
  assert.deepEqual(await ids(), [])
})

test('older SDKs have their routes', async () => {
  const { sandboxID } = await (await control('POST', '/sandboxes', '{"templateID":"base","timeout":60,"secure":true,"autoPause":false}')).json()
  assert.equal((await control('POST', `/sandboxes/${sandboxID}/pause`)).status, 204)
  assert.equal((await control('POST', `/sandboxes/${sandboxID}/connect`, '{"timeout":60}')).status, 201)
  assert.ok(await Sandbox.kill(sandboxID))
})
