-- Reads keys, and claims those that are absent. ARGV: the claim and its life, per key; an empty
-- claim only reads. Returns per key its entry, one of the verdicts below, or for an entry that is
-- too large to return with others a number of bytes that it does not exceed.
local ABSENT, CLAIMED, FULL, FOREIGN = 0, 1, -1, -2
local LARGE, LAST_BYTE = 8192, '8191'

-- Within a factor of two. STRLEN would be exact, but only users of Bloom filters are granted it.
local function size_of(key)
  local size = 2 * LARGE
  while call('GETRANGE', key, size, size) ~= '' do size = 2 * size end
  return size
end

local args, replies, has_claimed = ARGV, {}, false
for i, key in ipairs(KEYS) do
  local claim, reply = args[2 * i - 1], tolerate('WRONGTYPE', try('GETRANGE', key, '0', LAST_BYTE))
  -- The first claim is tried even on a hit, so that a demoted primary refuses the script.
  if claim ~= '' and (reply == '' or not has_claimed) then
    local claimed = tolerate('OOM', try('SET', key, claim, 'NX', 'PX', args[2 * i]))
    if claimed then reply = CLAIMED elseif claimed == nil and reply == '' then reply = FULL end
    has_claimed = true
  elseif reply == '' and call('EXISTS', key) == 0 then
    reply = ABSENT
  end
  if not reply then
    reply = claim == '' and ABSENT or FOREIGN
  elseif type(reply) == 'string' and #reply == LARGE then
    reply = size_of(key)
  end
  replies[i] = reply
end
return replies
