local call, try, type = redis.call, redis.pcall, type

-- Passes on a reply from `try`, with nil in place of the one error that is expected.
local function tolerate(code, reply)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not string.find(reply.err, code, 1, true) then error(reply) end
end

-- The string at a key, or ''. GETEX counts as a write, so it tracks nothing, a demoted primary
-- refuses it, and a full Redis lets the rest of the script through.
local function current(key)
  return tolerate('WRONGTYPE', try('GETEX', key)) or ''
end

local function set(key, bytes, life)
  if life == '0' then call('SET', key, bytes) else call('SET', key, bytes, 'PX', life) end
end

