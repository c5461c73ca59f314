// With warden-gateway running, and its address and a key in E2B_API_URL,
// E2B_SANDBOX_URL and E2B_API_KEY:  npm ci && npx tsx hello.ts
import { Sandbox } from 'e2b'

// Without these, the SDK would send the key to its vendor.
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL', 'E2B_API_KEY']) {
  if (!process.env[name]) throw new Error(`${name} is not set`)
}

const sandbox: Sandbox = await Sandbox.create({ timeoutMs: 60_000 })
try {
  await sandbox.files.write('names.txt', 'grace\nada\nedsger\n')
  const result = await sandbox.commands.run('echo "I am $(whoami), or $(sudo whoami)."; sort names.txt')
  console.log(result.stdout)

  const [copy] = await sandbox.fork()
  if (copy instanceof Error) throw copy
  await copy.files.write('names.txt', 'barbara\n')
  console.log('the fork has', JSON.stringify(await copy.files.read('names.txt')))
  console.log('the original has', JSON.stringify(await sandbox.files.read('names.txt')))
  await copy.kill()

  console.log('a server on port 8000 would be at', sandbox.getHost(8000))
} finally {
  await sandbox.kill()
}
