-- Compare and swap. ARGV: expected head, change, bytes and life, per key; then whether to track.
-- Returns a character per key: 1 applied, 0 rejected.
local verdicts = {}
for i, key in ipairs(KEYS) do
  local expected, change, bytes, life = unpack(ARGV, 4 * i - 3, 4 * i)
  if string.sub(current(key), 1, math.max(#expected, 1)) ~= expected then
    verdicts[i] = '0'
  else
    verdicts[i] = '1'
    if change == 'set' then
      set(key, bytes, life)
    elseif change == 'patch' then
      redis.call('SETRANGE', key, 0, bytes)
      redis.call('PEXPIRE', key, life, 'GT')
    else
      redis.call('DEL', key)
    end
  end
end
-- Read last, because a connection's own write ends its tracking.
if ARGV[#ARGV] == '1' then redis.call('EXISTS', unpack(KEYS)) end
return table.concat(verdicts)
