local call, try, type = redis.call, redis.pcall, type

-- Passes on a reply from `try`, with nil in place of the one error that is expected.
local function tolerate(code, reply)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not string.find(reply.err, code, 1, true) then error(reply.err, 0) end
end

-- The string at a key up to the index `last`, or ''.
local function start_of(key, last)
  return tolerate('WRONGTYPE', try('GETRANGE', key, '0', last)) or ''
end

local function set(key, bytes, life)
  if life == '0' then call('SET', key, bytes) else call('SET', key, bytes, 'PX', life) end
end

