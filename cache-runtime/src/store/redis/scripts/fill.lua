-- The usual swap, at less cost: a value in place of a lock, which is the key's whole content.
-- ARGV: lock, bytes and life, per key; then whether to track. Returns the places that were rejected.
local call, keys, args, rejected = redis.call, KEYS, ARGV, {}
local tracks = args[#args] == '1'
-- MGET would track the locks, and the push for our own write would then spoil the local copy.
local read = #keys > 1 and not tracks and call('MGET', unpack(keys))
for i = 1, #keys do
  local found
  -- GETEX counts as a write, so a demoted primary refuses it and a full Redis lets the rest through.
  if read and i > 1 then found = read[i] else found = redis.pcall('GETEX', keys[i]) end
  if found == args[3 * i - 2] then
    call('SET', keys[i], args[3 * i - 1], 'PX', args[3 * i])
  elseif type(found) == 'table' and not string.find(found.err, 'WRONGTYPE', 1, true) then
    return found
  else
    rejected[#rejected + 1] = i - 1
  end
end
-- Read last, because a connection's own write ends its tracking.
if tracks then call('EXISTS', unpack(keys)) end
return rejected
