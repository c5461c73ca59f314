import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { Sandbox } from 'e2b'
import { Agent, fetch } from 'undici'

// Without these, the SDK would call its vendor.
assert.ok(process.env.E2B_API_URL && process.env.E2B_SANDBOX_URL && process.env.E2B_API_KEY)

export const url = process.env.E2B_API_URL
export const as = (customer) => ({ apiKey: 'e2b_' + createHash('sha1').update(customer).digest('hex') })

// create returns a sandbox that ends with the test.
export async function create(t, options = {}) {
  const sandbox = await Sandbox.create(options)
  t.after(() => sandbox.kill())
  return sandbox
}

export const output = async (sandbox, command, options) => (await sandbox.commands.run(command, options)).stdout.trim()
export const ids = async (options) => (await Sandbox.list(options).nextItems()).map((s) => s.sandboxId)

// eventually retries check until it neither throws nor returns false.
export async function eventually(check) {
  for (const deadline = Date.now() + 60_000; ; await sleep(25)) {
    try {
      return assert.notEqual(await check(), false, `never true: ${check}`)
    } catch (error) {
      if (Date.now() > deadline) throw error
    }
  }
}

// operator has the Go test do something to the gateway or the server.
export async function operator(wish) {
  console.log(`operator: ${wish}`)
  process.stdin.ref()
  await once(process.stdin.resume(), 'data')
  process.stdin.unref()
}

// Every name resolves to the gateway, as with a wildcard in the DNS.
const address = new URL(url).hostname
export const dispatcher = new Agent({
  connect: { lookup: (_, options, found) => (options.all ? found(null, [{ address, family: 4 }]) : found(null, address, 4)) },
})
export const visit = (sandbox, port, path = '/', options = {}) => fetch(`http://${sandbox.getHost(port)}${path}`, { dispatcher, ...options })

// serve starts a web server in a sandbox, which answers with text.
export async function serve(sandbox, port, text, options) {
  await sandbox.commands.run(`mkdir -p www; echo -n ${text} >www/index.html; busybox httpd -p ${port} -h www`)
  await eventually(async () => assert.equal(await (await visit(sandbox, port, '/', options)).text(), text))
}

// rpc makes a Connect call that this SDK has no method for.
export async function rpc(sandbox, method, body, headers = {}) {
  const response = await fetch(`${url}/${method}`, {
    method: 'POST',
    body: JSON.stringify(body),
    headers: { 'Content-Type': 'application/json', 'E2b-Sandbox-Id': sandbox.sandboxId, 'X-Access-Token': sandbox.envdAccessToken, ...headers },
  })
  return response.json()
}

export const control = (method, path, body, key = process.env.E2B_API_KEY) => fetch(url + path, { method, body, headers: { 'X-API-Key': key } })
